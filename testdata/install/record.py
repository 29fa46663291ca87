"""A user's agent, which scripts/check-install.sh runs on an installed package."""

import dsm


@dsm.tool
def refund(order):
    return {"refunded": order}


refund(1042)
with dsm.Client() as client:
    client.append("notes", "installed")
    assert client.verify()
