package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/govern/collective"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/objects"
)

type collectiveCmd struct {
	Push   collectivePushCmd   `cmd:"" help:"Admit entries, and put those allowed into their agents' lanes." example:"dsm collective push sessions@4 --as billing-bot"`
	Read   collectiveReadCmd   `cmd:"" help:"Print the newest shared entries of all lanes, oldest first." example:"dsm collective read --tier 2 --max-tokens 2000"`
	Pull   collectivePullCmd   `cmd:"" help:"Print all that was shared after a merge or a lane's entry." example:"dsm collective pull _merges --json"`
	Merge  collectiveMergeCmd  `cmd:"" help:"Record the lanes' tips, so that none can be cut back unnoticed." example:"dsm collective merge"`
	Digest collectiveDigestCmd `cmd:"" help:"Count what was shared in each period." example:"dsm collective digest --period week"`
}

type collectivePushCmd struct{ admissionFlags }

func (c *collectivePushCmd) Run(e *env) error {
	return c.run(e, func(s *store.Store, report decisionReport) error {
		return collective.Push(e.Context(), s, c.Revs, report)
	})
}

type collectiveMergeCmd struct{ signerFlag }

func (c *collectiveMergeCmd) Run(e *env) error {
	return c.create(e, func(s *store.Store) (objects.ID, error) { return collective.Merge(e.Context(), s) })
}

// laneFlags are shared by the commands that read the collective.
type laneFlags struct {
	Agent string `placeholder:"NAME" help:"Only this agent's lane."`
	periodFlags
	JSON bool `help:"Print a line of JSON for each."`
	cli.Paging
}

// view hands the merged lanes to use, and then fails if an active agent's entry had to be left out.
func (f *laneFlags) view(e *env, use func(*collective.View, collective.Filter) error) error {
	since, until, err := f.period(time.Now())
	if err != nil {
		return err
	}
	s, err := e.openToRead()
	if err != nil {
		return err
	}
	v, err := collective.Open(e.Context(), s)
	if err != nil {
		return err
	}
	for _, note := range v.LeftOut {
		e.Notef("warning: %s", note)
	}
	if err := use(v, collective.Filter{Agent: f.Agent, Since: since, Until: until}); err != nil || !v.Suspect {
		return err
	}
	return cli.ErrFailed
}

type itemFlags struct {
	Tier      int `default:"1" placeholder:"N" help:"0 for labels, 1 with a summary, 2 with detail and key findings, 3 with the whole content."`
	MaxTokens int `placeholder:"N" help:"Lower the tier, and then drop the oldest entries, until the output fits."`
	laneFlags
}

func (f *itemFlags) print(e *env, after string, last int) error {
	return f.view(e, func(v *collective.View, filter collective.Filter) error {
		filter.After = after
		items, matched, err := v.Read(collective.Reading{Filter: filter, Last: last, Tier: f.Tier, MaxTokens: f.MaxTokens, JSON: f.JSON})
		for i := 0; i < len(items) && err == nil; i++ {
			if f.JSON {
				err = e.PrintJSON(items[i])
			} else {
				e.Printf("%s\n", items[i].Line())
			}
		}
		if err == nil && len(items) < matched {
			e.Notef("note: the oldest %d of %d entries are not shown", matched-len(items), matched)
		}
		return err
	})
}

type collectiveReadCmd struct {
	MaxCount int `short:"n" default:"500" placeholder:"N" help:"Only the newest N, or 0 for all."`
	itemFlags
}

func (c *collectiveReadCmd) Run(e *env) error { return c.print(e, "", c.MaxCount) }

type collectivePullCmd struct {
	After string `arg:"" optional:"" name:"rev" help:"A merge, or the last entry that you have read. Default: the start."`
	itemFlags
}

func (c *collectivePullCmd) Run(e *env) error { return c.print(e, c.After, 0) }

type collectiveDigestCmd struct {
	Period string `enum:"hour,day,week,month" default:"day" placeholder:"PERIOD" help:"hour, day, week or month, in UTC."`
	laneFlags
}

func (c *collectiveDigestCmd) Run(e *env) error {
	return c.view(e, func(v *collective.View, filter collective.Filter) error {
		digests, err := v.Digests(c.Period, filter)
		rows := [][]string{{"START", "ENTRIES", "HASH", "AGENTS", "KINDS"}}
		for i := 0; i < len(digests) && err == nil; i++ {
			if d := digests[i]; c.JSON {
				err = e.PrintJSON(d)
			} else {
				rows = append(rows, []string{show.Time(d.Start), strconv.Itoa(d.Entries), d.Hash.Short(), namedCounts(d.Agents), namedCounts(d.Kinds)})
			}
		}
		if c.JSON || err != nil {
			return err
		}
		return show.Table(e, e.Colours(), rows)
	})
}

func namedCounts(counts map[string]int) string {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		words = append(words, fmt.Sprintf("%s=%d", name, counts[name]))
	}
	return strings.Join(words, ",")
}
