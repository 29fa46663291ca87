package otlp

// logged is a call's exchange, as far as its log records have come.
type logged struct {
	exchange
	// keys are those of the records, which may be sent again.
	keys map[string]bool
	// awaits is the call's span, once that has come.
	awaits *asking
}

func (n *note) told() *logged {
	if n.logged == nil {
		n.logged = &logged{keys: map[string]bool{}}
	}
	return n.logged
}

// overhear takes a log record that may hold a part of a call's exchange. These travel
// apart from their span, and whichever comes last brings the prompt.
func (r *run) overhear(l *logRecord, node, key string) {
	var x exchange
	var asked *asking
	r.memory.use(r.spanKey(node), func(n *note) (grown int) {
		told := n.told()
		if !told.keys[key] {
			before := len(told.question) + len(told.reply)
			told.readEvent(&l.event)
			told.keys[key], grown = true, 2*len(key)+max(0, len(told.question)+len(told.reply)-before)
		}
		x, asked = told.exchange, told.awaits
		return grown
	})
	if name := string(l.name); asked != nil && (name == choiceEvent || name == detailsEvent) {
		r.addPrompt(&x, asked, key)
	}
}

// overheard returns what log records have told of a call whose span has no messages.
func (r *run) overheard(asked *asking) (x exchange) {
	r.memory.use(r.spanKey(asked.Node), func(n *note) int {
		told := n.told()
		if told.awaits = asked; told.hasReply || asked.failed { // else more of the input may be on its way
			x = told.exchange
		}
		return 0
	})
	return x
}
