package shell

import (
	"slices"
	"strings"
)

// wrapper is a program that runs the rest of its arguments. A long option without =
// is tried both with a value and without, so only the short ones need listing.
type wrapper struct {
	// valued are the short options that take a value, and inert those with which nothing runs.
	valued, inert string
	// scripted are the options whose value is shell text, with spaces between them.
	scripted string
	// operands come before the command.
	operands int
	// assigns means that NAME=VALUE may too.
	assigns bool
	// joins means that the rest is read as shell text.
	joins bool
	// opensShell means that it starts one if there is no command.
	opensShell bool
}

func wrapperOf(program string) (w wrapper, found bool) {
	switch program {
	case "nohup", "setsid", "builtin", "busybox", "toybox", "unbuffer", "chronic", "noglob", "nocorrect", "--": // as in time --
	case "command":
		w.inert = "vV"
	case "exec":
		w.valued = "a"
	case "env":
		w = wrapper{valued: "uCaPS", scripted: "-S --split-string", assigns: true}
	case "sudo", "doas", "pkexec":
		w = wrapper{valued: "aCcDgpRrTtUu", inert: "Vvl", assigns: true, opensShell: true}
	case "timeout", "gtimeout":
		w = wrapper{valued: "ks", operands: 1}
	case "time":
		w.valued = "fo"
	case "nice", "ionice":
		w.valued = "cnpPu"
	case "stdbuf":
		w.valued = "ioe"
	case "caffeinate":
		w.valued = "tw"
	case "taskset", "chrt":
		w = wrapper{valued: "TPD", operands: 1}
	case "chroot":
		w = wrapper{operands: 1, opensShell: true}
	case "unshare":
		w = wrapper{valued: "RwSG", opensShell: true}
	case "nsenter":
		w = wrapper{valued: "tSG", opensShell: true}
	case "strace", "ltrace":
		w.valued = "abeEIoOpPsSuUX"
	case "flock":
		w = wrapper{valued: "wEc", scripted: "-c --command", operands: 1}
	case "watch":
		w = wrapper{valued: "nq", joins: true}
	case "ssh":
		w = wrapper{valued: "BbcDEeFIiJLlmOoPpQRSWw", inert: "GNV", operands: 1, joins: true, opensShell: true}
	case "npx", "bunx", "uvx":
		w = wrapper{valued: "pcw", scripted: "-c --call"}
	case "xargs":
		w.valued = "adEIJLnPRsS"
	default:
		return w, false
	}
	return w, true
}

// runWord returns the subcommands after which a tool runs the rest of its arguments.
func runWord(program string) []string {
	switch program {
	case "uv", "poetry", "pipenv", "pdm", "pipx", "dsm":
		return []string{"run"}
	case "npm", "pnpm", "yarn", "bundle":
		return []string{"exec", "dlx"}
	}
	return nil
}

// lookInside takes what a command runs or writes in its turn.
func (r *reader) lookInside(c Command, stdin *Word) {
	switch c.Program {
	case "sh", "bash", "dash", "ash", "ksh", "mksh", "zsh", "rbash":
		r.shell(c.Args, stdin)
	case "fish", "csh", "tcsh", "pwsh", "powershell", "cmd", "parallel":
		r.doubt(c.Program + " has a language of its own")
		r.shell(c.Args, stdin)
	case "su", "runuser", "script", "sg":
		r.commandOption(c.Args, stdin)
	case "source", ".":
		if args := afterDashes(c.Args); len(args) > 0 && !isFile(args[0]) {
			r.input(nil)
		}
	case "eval":
		r.doubt("eval runs text that is put together as it runs")
		r.script(join(afterDashes(c.Args)))
	case "trap":
		if args := afterDashes(c.Args); len(args) > 0 {
			r.script(args[0].Text)
		}
	case "alias", "hash", "git":
		if slices.ContainsFunc(c.Args, func(w Word) bool { return renames(c.Program, w.Text) }) {
			r.doubt("the command gives another command a new name")
		} else if c.Program == "git" {
			r.git(c.Args)
		}
	case "find":
		r.find(c.Args)
	case "cd", "pushd":
		r.Dirs = append(r.Dirs, operands(c.Args)...)
	case "tee":
		r.Writes = append(r.Writes, operands(c.Args)...)
	case "xargs":
		w, _ := wrapperOf(c.Program)
		r.unwrap(w, c.Args, nil, func(command []Word) { r.run(withInput(c.Args[:len(c.Args)-len(command)], command), nil) })
	default:
		w, wraps := wrapperOf(c.Program)
		if len(c.Args) > 0 && slices.Contains(runWord(c.Program), c.Args[0].Text) {
			w, wraps, c.Args = wrapper{valued: "pcC", scripted: "-c --call"}, true, c.Args[1:]
		}
		if wraps {
			r.unwrap(w, c.Args, stdin, func(command []Word) {
				if r.run(command, stdin); w.joins {
					r.script(join(command))
				}
			})
		}
	}
}

// git takes the commands that git runs for each submodule, commit or step.
func (r *reader) git(args []Word) {
	rebases := false
	for i, arg := range args {
		rest := args[i+1:]
		switch script, attached := strings.CutPrefix(arg.Text, "--exec="); {
		case arg.Text == "rebase":
			rebases = true
		case rebases && attached:
			r.script(script)
		case rebases && (arg.Text == "-x" || arg.Text == "--exec") && len(rest) > 0:
			r.script(rest[0].Text)
		case i > 0 && arg.Text == "run" && args[i-1].Text == "bisect":
			r.run(rest, nil)
			return
		case i > 0 && arg.Text == "foreach" && slices.Contains([]string{"submodule", "--quiet", "-q"}, args[i-1].Text):
			for len(rest) > 0 && strings.HasPrefix(rest[0].Text, "-") {
				rest = rest[1:]
			}
			r.script(join(rest))
			return
		}
	}
}

func renames(program, arg string) bool {
	switch program {
	case "alias":
		return strings.Contains(arg, "=") || strings.Contains(arg, Hole)
	case "hash":
		return strings.HasPrefix(arg, "-") && strings.Contains(arg, "p")
	}
	return strings.HasPrefix(strings.ToLower(arg), "alias.")
}

func afterDashes(args []Word) []Word {
	if len(args) > 0 && args[0].Text == "--" {
		return args[1:]
	}
	return args
}

func operands(args []Word) []Word {
	return slices.DeleteFunc(slices.Clone(args), func(w Word) bool { return strings.HasPrefix(w.Text, "-") })
}

func join(words []Word) string {
	texts := make([]string, len(words))
	for i, w := range words {
		texts[i] = w.Text
	}
	return strings.Join(texts, " ")
}

// unwrap calls run for each place at which the wrapped command may start.
func (r *reader) unwrap(w wrapper, args []Word, stdin *Word, run func([]Word)) {
	type place struct{ at, operands int }
	todo, seen := []place{{0, w.operands}}, map[place]bool{}
	for len(todo) > 0 && r.spend(1) {
		p := todo[len(todo)-1]
		if todo = todo[:len(todo)-1]; seen[p] || p.at > len(args) {
			continue
		}
		seen[p] = true
		skip := func(n int) {
			if slices.ContainsFunc(args[p.at:min(p.at+n, len(args))], func(w Word) bool { return w.Many }) {
				r.doubt("the program is known only when it runs")
			}
			todo = append(todo, place{p.at + n, p.operands})
		}
		if p.at == len(args) {
			if w.opensShell {
				r.input(stdin)
			}
			continue
		}
		switch text := args[p.at].Text; {
		case strings.HasPrefix(text, "-"):
			for _, n := range r.option(w, args[p.at:]) {
				skip(n)
			}
		case w.assigns && strings.Contains(text, "="):
			skip(1)
		case p.operands > 0:
			p.operands--
			skip(1)
		default:
			run(args[p.at:])
		}
	}
}

// option returns how many words the option at the start of args may take up.
func (r *reader) option(w wrapper, args []Word) (sizes []int) {
	text := args[0].Text
	name, value, attached := strings.Cut(text, "=")
	if !strings.HasPrefix(text, "--") {
		at := strings.IndexAny(text, w.valued+w.inert+Hole)
		switch {
		case at < 0:
			return []int{1}
		case strings.HasPrefix(text[at:], Hole):
			name = Hole
		case strings.IndexByte(w.inert, text[at]) >= 0:
			return nil
		default:
			name, value, attached = "-"+text[at:at+1], text[at+1:], at+1 < len(text)
		}
	}
	switch {
	case strings.Contains(name, Hole):
		r.doubt("the program is known only when it runs")
		return []int{1}
	case text == "--":
		return []int{1}
	case slices.ContainsFunc(strings.Fields(w.scripted), func(option string) bool { return strings.HasPrefix(option, name) }):
		if rest := args[1:]; w.assigns { // env reads the value as more of its own arguments
			r.doubt("env -S has a language of its own")
			r.script("env " + value + " " + join(rest))
		} else if !attached && len(rest) > 0 {
			r.script(rest[0].Text)
		} else {
			r.script(value)
		}
		return nil
	case attached:
		return []int{1}
	case strings.HasPrefix(text, "--"):
		return []int{1, 2}
	}
	return []int{2}
}

// withInput returns the command of xargs with the words that it reads.
func withInput(options, command []Word) []Word {
	mark := ""
	for i, option := range options {
		text := option.Text
		if name, value, _ := strings.Cut(text, "="); len(name) > 2 && strings.HasPrefix("--replace", name) {
			mark = orBraces(value)
		} else if at := strings.IndexAny(text, "IJiadELnPRsS"); at < 1 || text[0] != '-' || text[1] == '-' {
			continue
		} else if text[at] == 'i' || (text[at] == 'I' || text[at] == 'J') && at+1 < len(text) {
			mark = orBraces(text[at+1:])
		} else if (text[at] == 'I' || text[at] == 'J') && i+1 < len(options) {
			mark = options[i+1].Text
		}
	}
	if mark == "" || strings.Contains(mark, Hole) {
		return append(slices.Clip(command), anyWords)
	}
	return replaced(command, mark, Hole)
}

func orBraces(mark string) string {
	if mark == "" {
		return "{}"
	}
	return mark
}

func replaced(words []Word, mark, with string) []Word {
	words = slices.Clone(words)
	for i := range words {
		words[i].Text = strings.ReplaceAll(words[i].Text, mark, with)
	}
	return words
}

// find takes the commands of -exec and its kin.
func (r *reader) find(args []Word) {
	// What it finds starts with where it looks, and so is no option.
	found := "./" + Hole
	isTest := func(w Word) bool { return strings.HasPrefix(w.Text, "-") || w.Text == "(" || w.Text == "!" }
	if starts := slices.IndexFunc(args, isTest); starts == 1 && len(args[0].Text) < 256 {
		found = args[0].Text + Hole
	} else if starts > 1 || starts == 0 && slices.Contains([]string{"-H", "-L", "-P"}, args[0].Text) {
		found = Hole
	}
	ends := slices.ContainsFunc(args, func(w Word) bool { return w.Text == ";" || w.Text == "+" })
	for i := 0; i < len(args); i++ {
		switch text := args[i].Text; {
		case args[i].Loose, ends && i > 0 && !isTest(args[i-1]) && strings.HasPrefix(strings.TrimPrefix(text, "-"), Hole):
			r.doubt("find is given an action that is known only when it runs")
		case text == "-exec" || text == "-execdir" || text == "-ok" || text == "-okdir":
			start := i + 1
			for i = start; i < len(args) && args[i].Text != ";" && (args[i].Text != "+" || args[i-1].Text != "{}"); i++ {
			}
			r.run(replaced(args[start:i], "{}", found), nil)
		}
	}
}

// shell takes the arguments of sh and its kin.
func (r *reader) shell(args []Word, stdin *Word) {
	var given, fromInput bool
	for len(args) > 0 && strings.IndexAny(args[0].Text, "-+") == 0 {
		option, size := args[0].Text, 1
		switch {
		case option == "--version" || option == "--help":
			return
		case option == "--rcfile" || option == "--init-file":
			size = 2
		case !strings.HasPrefix(option, "--"):
			given, fromInput = given || strings.Contains(option, "c"), fromInput || strings.Contains(option, "s")
			size += strings.Count(option, "o") + strings.Count(option, "O")
		}
		size = min(size, len(args))
		if slices.ContainsFunc(args[:size], func(w Word) bool { return !w.Known() }) {
			r.input(nil)
		}
		if args = args[size:]; option == "--" || option == "-" {
			break
		}
	}
	if given && len(args) > 0 {
		r.script(args[0].Text)
	}
	if fromInput || !given && len(args) == 0 {
		r.input(stdin)
	} else if !given && !isFile(args[0]) {
		r.input(nil)
	}
}

// commandOption takes a program that starts a shell, with the value of -c if it has one.
func (r *reader) commandOption(args []Word, stdin *Word) {
	given := false
	for i, arg := range args {
		name, value, attached := strings.Cut(arg.Text, "=")
		short := len(name) > 1 && name[0] == '-' && name[1] != '-' && strings.HasSuffix(arg.Text, "c")
		if long := name == "--command" || name == "--session-command"; long && attached {
			given = true
			r.script(value)
		} else if (long || short) && i+1 < len(args) {
			given = true
			r.script(args[i+1].Text)
		} else if arg.Text == "--" {
			r.run(args[i+1:], stdin)
			break
		}
	}
	if !given {
		r.input(nil)
	}
}

// input takes what a shell reads its commands from. One that waits for them could be
// sent anything later, by a way that no hook sees.
func (r *reader) input(stdin *Word) {
	if stdin == nil {
		r.doubt("a shell reads commands that are known only when it runs")
		return
	}
	r.script(stdin.Text)
}
