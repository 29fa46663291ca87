"""Opens an installed viewer as a browser would. scripts/check-install.sh runs it in a project."""

import signal
import subprocess
import urllib.request

browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
with subprocess.Popen(["dsm", "web", "--no-open"], stdout=subprocess.PIPE, text=True) as viewer:
    try:
        url = viewer.stdout.readline().split()[-1]
        pages = {"": "The record is intact", "search?q=refund": "1042", "style.css": "body"}
        for page, text in pages.items():
            assert text in browser.open(url + page).read().decode(), f"/{page} lacks {text}"
    finally:
        viewer.send_signal(signal.SIGINT)
assert viewer.returncode == 0
