package checkpoint

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/endpoint"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/keys"
)

const noQuorum = "none"

// Policy is a C2SP tlog-policy: which logs and witnesses to believe, and how
// many of the witnesses must agree.
type Policy struct {
	logs      []LogKey
	witnesses []Witness
	// groups are in the order of the file, so each follows its members.
	groups []group
	quorum string
	// used says of each name whether a group has it as a member.
	used map[string]bool
}

// Witness is a witness of a policy. One without a URL is believed but not asked.
type Witness struct {
	Name string
	Key  WitnessKey
	URL  string
}

type group struct {
	name    string
	need    int
	members []string
}

// ParsePolicy reads a policy file.
func ParsePolicy(text []byte) (*Policy, error) {
	p, number := &Policy{used: map[string]bool{}}, 0
	for line := range strings.Lines(string(input.TrimMark(text))) {
		number++
		if words := strings.Fields(line); len(words) > 0 && !strings.HasPrefix(words[0], "#") {
			if err := p.take(words[0], words[1:]); err != nil {
				return nil, fmt.Errorf("line %d: %w", number, err)
			}
		}
	}
	if p.quorum == "" {
		return nil, fault.Invalid("the policy has no quorum line").WithHint("end it with: quorum NAME")
	}
	return p, nil
}

func (p *Policy) take(keyword string, args []string) error {
	switch {
	case keyword == "log" && (len(args) == 1 || len(args) == 2):
		key, err := ParseLogKey(args[0])
		if err == nil && slices.Contains(p.logs, key) {
			return fault.Invalid("this log key is listed twice")
		}
		p.logs = append(p.logs, key)
		return err
	case keyword == "witness" && (len(args) == 2 || len(args) == 3):
		return p.takeWitness(args[0], args[1], strings.Join(args[2:], ""))
	case keyword == "group" && len(args) >= 3:
		return p.takeGroup(args[0], args[1], args[2:])
	case keyword == "quorum" && len(args) == 1:
		if p.quorum != "" {
			return fault.Invalid("a policy has one quorum line")
		}
		if p.quorum = args[0]; p.quorum == noQuorum {
			return nil
		}
		return p.mustBeDefined(p.quorum)
	}
	return fault.Invalid("cannot read this %.40q line: want \"log VKEY\", \"witness NAME VKEY [URL]\", "+
		"\"group NAME all|any|K MEMBER...\" or \"quorum NAME|none\"", keyword)
}

func (p *Policy) takeWitness(name, vkey, address string) error {
	key, err := ParseWitnessKey(vkey)
	if err != nil {
		return err
	}
	for _, other := range p.witnesses {
		if bytes.Equal(keyBytes(other.Key.vkey), keyBytes(vkey)) {
			return fault.Invalid("%.40q has the same key as %.40q, and would count twice", name, other.Name)
		}
	}
	if err := endpoint.CheckURL(address); address != "" && err != nil {
		return err
	}
	p.witnesses = append(p.witnesses, Witness{name, key, address})
	return p.define(name)
}

func (p *Policy) takeGroup(name, threshold string, members []string) error {
	need, _ := strconv.Atoi(threshold)
	switch threshold {
	case "all":
		need = len(members)
	case "any":
		need = 1
	}
	if need < 1 || need > len(members) {
		return fault.Invalid("the group %.40q needs %.20q of its members: want all, any or a number from 1 to %d", name, threshold, len(members))
	}
	for _, member := range members {
		if err := p.mustBeDefined(member); err != nil {
			return err
		}
		if p.used[member] {
			return fault.Invalid("%.40q is a member twice, and would count twice", member)
		}
		p.used[member] = true
	}
	p.groups = append(p.groups, group{name, need, members})
	return p.define(name)
}

func (p *Policy) define(name string) error {
	if _, taken := p.used[name]; taken || name == noQuorum {
		return fault.Invalid("the name %.40q is taken", name)
	}
	p.used[name] = false
	return nil
}

func (p *Policy) mustBeDefined(name string) error {
	if _, defined := p.used[name]; !defined {
		return fault.Invalid("no earlier line defines %.40q", name)
	}
	return nil
}

// Judge returns the cosignatures of the policy's witnesses that a checkpoint
// has, and whether they make the quorum.
func (p *Policy) Judge(c *Checkpoint) (found []Cosignature, quorum bool, err error) {
	agrees := map[string]bool{noQuorum: true}
	for _, witness := range p.witnesses {
		cosignature, err := c.CosignedBy(witness.Key)
		if err != nil {
			return nil, false, err
		}
		if cosignature != nil {
			found, agrees[witness.Name] = append(found, *cosignature), true
		}
	}
	for _, g := range p.groups {
		agreeing := slices.DeleteFunc(slices.Clone(g.members), func(member string) bool { return !agrees[member] })
		agrees[g.name] = len(agreeing) >= g.need
	}
	return found, agrees[p.quorum], nil
}

// KeysOf returns the keys that a policy lists for an origin. One that lists
// only other logs refuses it. A nil policy lists none.
func (p *Policy) KeysOf(origin string) (found []keys.Public, err error) {
	if p == nil {
		return nil, nil
	}
	for _, log := range p.logs {
		if log.Origin == origin && !log.Public.IsZero() {
			found = append(found, log.Public)
		}
	}
	if len(found) == 0 && len(p.logs) > 0 {
		return nil, fault.Refused("the policy has log lines, and none is for %s with an Ed25519 key", origin)
	}
	return found, nil
}

// NeedsWitnesses reports whether the quorum is other than none.
func (p *Policy) NeedsWitnesses() bool { return p.quorum != noQuorum }

// Reachable returns the witnesses that have a URL.
func (p *Policy) Reachable() []Witness {
	return slices.DeleteFunc(slices.Clone(p.witnesses), func(w Witness) bool { return w.URL == "" })
}
