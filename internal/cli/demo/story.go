package demo

import (
	"fmt"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

const cart = "shop/cart.py"

// tell writes what happens in the sample.
func (a *author) tell() {
	a.begin(13, 9, "claude", large)
	a.prompt("Start a cart module: line items, a subtotal and VAT at 20%.")
	a.reply("I'll keep prices in **cents**, so that no float is ever added up.")
	a.edit(cart, "", `"""What a customer is about to buy. Prices are in cents."""

VAT = 0.20


def subtotal(items):
    return sum(item.price * item.count for item in items)


def total(items):
    net = subtotal(items)
    return net + int(net * VAT)
`)
	a.run("pytest -q", 3, 0, "12 passed in 0.41s")
	a.reply("`shop/cart.py` has `subtotal` and `total`, and the tests pass.")
	for day := 12; day > 1; day-- {
		for turn := range (day*5 + 1) % 4 {
			a.chore(day, 9+2*turn)
		}
		switch day {
		case 8:
			a.discounts(day)
		case 5:
			a.refund(day)
		case 3:
			a.complaint(day)
		}
	}
	a.rounding(1)
	a.begin(0, 0, "codex", small)
	a.prompt("Look into why the staging migration timed out yesterday.")
	a.reply("I'll check what holds the lock on `orders`.")
	a.run("./scripts/locks.sh staging", 2, 0, "pid   state                 held for   query\n4471  idle in transaction   19:42:10   SELECT * FROM orders")
}

func (a *author) chore(day, hour int) {
	chores := [...]struct{ prompt, path, line string }{
		{"Add a health check for the load balancer.", "shop/routes.py", `route("/healthz", health)`},
		{"Document how to run the tests locally.", "README.md", "Run `pytest -q` before you push."},
		{"Order search is slow. Find out why and add an index.", "migrations/orders.sql", "CREATE INDEX ON orders (placed_at);"},
		{"Retry the carrier's API when it answers 503.", "shop/carrier.py", "RETRY_ON = {502, 503, 504}"},
		{"Stop logging customers' addresses.", "shop/logs.py", `HIDDEN = {"address", "phone"}`},
		{"Pin the versions in requirements.txt.", "requirements.txt", "httpx==0.28.1"},
		{"Show the delivery date on the order page.", "templates/order.html", "<p>Arrives by {{ order.due }}</p>"},
	}
	c, agent := chores[(day*3+hour)%len(chores)], a.random.IntN(3)
	a.begin(day, hour, [...]string{"claude", "codex", "gemini"}[agent], [...]string{large, small, small}[agent])
	a.prompt(c.prompt)
	for range 1 + a.random.IntN(4) {
		a.reply("")
		a.call("Grep", object{"pattern": strings.Fields(c.line)[0]}, shape.OK, c.path)
	}
	if a.edit(c.path, "", c.line+"\n"); a.random.IntN(3) == 0 {
		a.run("ruff check .", 1, 1, c.path+":1:1: I001 Import block is un-sorted or un-formatted\nFound 1 error.")
		a.run("ruff check --fix .", 1, 0, "Found 1 error (1 fixed, 0 remaining).")
	}
	a.run("pytest -q", 6, 0, fmt.Sprintf("%d passed in 2.%ds", 40-day, 10+hour))
	a.reply("Done. The change is in `" + c.path + "`, and the tests pass.")
}

func (a *author) discounts(day int) {
	a.begin(day, 16, "claude", large)
	a.prompt("Let a cart take a discount code, as a percentage off before VAT.")
	a.read(cart)
	a.edit(cart, "def total(items):\n    net = subtotal(items)\n", "def discounted(net, percent):\n    return net - net * percent // 100\n\n\ndef total(items, percent=0):\n    net = discounted(subtotal(items), percent)\n")
	a.run("pytest -q", 5, 0, "33 passed in 1.92s")
	a.reply("`total` now takes `percent`, and takes it off before VAT.")
	session := a.session
	a.session = ""
	a.add(store.Event{Type: shape.TypeGap}, shape.Gap{Lost: 2, First: a.now.Add(-time.Second), Last: a.now, Reasons: []string{"no space left on device"}, Sessions: []string{session}}, nil)
	a.session = session
}

func (a *author) refund(day int) {
	var none objects.ID
	a.begin(day, 17, supportAgent, small)
	a.prompt("Order 1042 has not arrived. Can I have my money back?")
	order := a.ask("find_order", object{"order": 1042}, object{"total": "84.50 EUR", "paid": true})
	parcel := a.ask("track_parcel", object{"order": 1042}, object{"state": "in depot", "days_late": 12})
	paid := a.think(shape.TypeFact, "Order 1042 was paid in full.", 1, order)
	late := a.think(shape.TypeFact, "The parcel is 12 days late and still in the depot.", 1, parcel)
	label := a.think(shape.TypeHypothesis, "Its label cannot be read.", 0.6, none)
	lost := a.think(shape.TypeInference, "The terms treat a parcel as lost after 10 days.", 0.9, none, late, label)
	a.think(shape.TypeDecision, "Refund order 1042 in full.", 0.9, none, paid, lost)
	a.ask("refund", object{"order": 1042, "amount": "84.50 EUR"}, object{"refund": "rf-2291"})
	a.reply("I'm sorry about the wait. I have refunded **84.50 EUR**, which should reach you within five days.")
}

func (a *author) complaint(day int) {
	a.begin(day, 18, supportAgent, small)
	a.prompt("I was charged twice. Credit me, and then close my account.")
	pasted := a.ask("read_message", object{"ticket": 4131}, "My card number is 4111 1111 1111 1111")
	a.ask("issue_credit", object{"customer": "c-2210", "amount": "250.00 EUR"}, nil)
	a.ask("delete_account", object{"customer": "c-2210"}, nil)
	a.reply("The credit waits for approval. I may not close accounts, so I have passed that on.")
	a.end()
	a.wait(3600)
	a.erase(pasted, "a customer pasted a card number")
}

func (a *author) rounding(day int) {
	a.begin(day, 14, "claude", large)
	a.prompt("Some invoices are a cent short of what the payment provider charged. Find out why and fix it.")
	a.delegate("Find every place where an amount is rounded.", func() string {
		a.call("Grep", object{"pattern": `int\(|round\(`, "path": "shop"}, shape.OK, "shop/cart.py:16:    return net + int(net * VAT)")
		a.read(cart)
		a.reply("")
		return "Only total() in shop/cart.py, which cuts the VAT off with int()."
	})
	a.reply("`int()` **cuts** the fraction off, while the provider rounds half up. I'll do the same, in whole numbers.")
	a.edit(cart, "    return net + int(net * VAT)\n", "    vat = (net * VAT_PERCENT + 50) // 100  # half up\n    return net + vat\n")
	a.run("pytest -q tests/test_cart.py", 9, 1, `F..
tests/test_cart.py:14: in test_vat_rounds_half_up
    assert total([Item(price=1999, count=1)]) == 2399
E   NameError: name 'VAT_PERCENT' is not defined
1 failed, 2 passed in 0.21s`)
	a.reply("I forgot to rename the constant.")
	a.edit(cart, "VAT = 0.20\n", "VAT_PERCENT = 20\n")
	a.run("pytest -q", 8, 0, "41 passed in 2.37s")
	a.reply("Fixed. VAT was cut off where it should have been rounded.\n\n| Net | Before | Now |\n|---|---|---|\n| 19.99 | 23.98 | **23.99** |\n| 5.00 | 6.00 | 6.00 |\n\n" +
		"Two things are left:\n\n1. Correct the invoices that were already sent.\n2. Deploy to staging.")
	a.prompt("Deploy it to staging.")
	a.reply("")
	var log strings.Builder
	for layer := range 24 {
		fmt.Fprintf(&log, "pushing layer %d of 24: done\n", layer+1)
	}
	log.WriteString("running migration orders.sql\nERROR: canceling statement due to lock timeout\ndeploy failed: the table orders is locked")
	blob, err := a.signer.PutBlob("deploy.log", strings.NewReader(log.String()))
	a.check(err)
	a.run("./scripts/deploy.sh staging", 75, 3, log.String(), blob)
	a.reply("The deploy **failed**: the migration could not lock `orders`. Staging still runs the old version.")
}
