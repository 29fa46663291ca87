// Package audit checks a recorded trail against a policy file, after the fact,
// and signs what it found.
package audit

import "github.com/dsmlog/dsm/internal/govern/rule"

// Policy is the part of a policy file that an audit applies, as its report states it.
type Policy struct {
	Engine string      `json:"engine"`
	Rules  rule.Checks `json:"rules"`
}

// ParsePolicy reads a policy file, which need name no agents.
func ParsePolicy(text []byte) (*Policy, error) {
	file, err := rule.Parse(text)
	if err != nil {
		return nil, err
	}
	return &Policy{file.Engine, file.Checks}, nil
}
