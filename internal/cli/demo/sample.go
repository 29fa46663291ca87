package demo

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/agent/price"
	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/patch"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

// Sample is an invented trail of two weeks in a shop's code, with one of everything that the viewer shows.
type Sample struct {
	// Dir is the repository, and KeyDir has its admin's key.
	Dir, KeyDir string
	// Prices are invented, as the models are.
	Prices *price.List
}

// The sample's models.
const large, small = "example-large", "example-small"

const prices = `{"example-large":{"input_cost_per_token":3e-6,"output_cost_per_token":15e-6,"cache_read_input_token_cost":3e-7},
"example-small":{"input_cost_per_token":8e-7,"output_cost_per_token":4e-6,"cache_read_input_token_cost":8e-8}}`

// Open opens it, and not by its path, which would leave a mark in the user's configuration folder.
func (s Sample) Open() (*store.Store, error) {
	return store.OpenFS(disk.Dir(s.Dir), store.Options{KeyDir: s.KeyDir})
}

// NewSample records it in an empty folder. Its last session was a short while before now.
func NewSample(ctx context.Context, root string, now time.Time) (_ Sample, key keys.Public, err error) {
	sample := Sample{Dir: filepath.Join(root, ".dsm"), KeyDir: filepath.Join(root, "keys")}
	if sample.Prices, err = price.Parse([]byte(prices)); err == nil {
		err = disk.MakePrivateRoot(sample.Dir)
	}
	if err != nil {
		return sample, key, err
	}
	a := &author{ctx: ctx, today: now, now: now.AddDate(0, 0, -14), random: rand.New(rand.NewPCG(1, 2)), files: map[string]string{}}
	options := store.Options{KeyDir: sample.KeyDir, Agent: "operations", Now: func() time.Time { return a.now }}
	if a.admin, err = store.InitFS(disk.Dir(sample.Dir), store.InitOptions{Options: options, Origin: "shop.example"}); err != nil {
		return sample, key, err
	}
	a.signer = a.admin
	options.Agent, options.Key = "", keys.Generate()
	if a.support, err = store.OpenFS(disk.Dir(sample.Dir), options); err != nil {
		return sample, key, errors.Join(err, a.admin.Close())
	}
	a.enrol(options.Key.Public())
	a.tell()
	_, err = anchor.Create(ctx, (*repo.Repo)(a.admin))
	a.check(err)
	key, err = a.admin.Reader().RootKey()
	return sample, key, errors.Join(a.err, err, a.support.Close(), a.admin.Close())
}

// InTemporaryFolder gives use a folder, and removes it afterwards unless keep is set.
func InTemporaryFolder(keep bool, use func(root string) error) (err error) {
	root, err := os.MkdirTemp("", "dsm-demo-")
	if err != nil {
		return err
	}
	if !keep {
		defer func() { err = errors.Join(err, os.RemoveAll(root)) }()
	}
	return use(root)
}

// author writes the sample by a clock of its own, and keeps the first error.
type author struct {
	ctx                    context.Context
	admin, support, signer *store.Store
	today, now             time.Time
	random                 *rand.Rand
	err                    error

	session, source, model string
	// parent is the node of the sub-agent at work, and context how many tokens the model has read.
	parent  string
	context int64
	files   map[string]string
}

type object = map[string]any

func (a *author) check(err error) { a.err = cmp.Or(a.err, err) }

func (a *author) json(value any) []byte {
	data, err := json.Marshal(value)
	a.check(err)
	return data
}

// wait lets about so many seconds pass.
func (a *author) wait(seconds float64) {
	a.now = a.now.Add(time.Duration(seconds * (0.7 + 0.6*a.random.Float64()) * float64(time.Second)))
}

func (a *author) add(e store.Event, content, metadata any) objects.ID {
	if a.parent != "" && metadata == nil {
		metadata = object{shape.ParentMember: a.parent}
	}
	body, err := store.Marshal(content, metadata)
	body.Blobs = e.Blobs
	e.SessionID, e.Source, e.Time, e.Body = a.session, a.source, a.now, body
	ids, failure := a.signer.Append(view.SessionShard, e)
	if a.check(cmp.Or(err, failure)); len(ids) == 0 {
		return objects.ID{}
	}
	return ids[0]
}

// begin starts a session so many days ago, at an hour, and ends the one before.
func (a *author) begin(daysAgo, hour int, source, model string) {
	a.end()
	year, month, day := a.today.AddDate(0, 0, -daysAgo).Date()
	if a.now = time.Date(year, month, day, hour, a.random.IntN(50), 0, 0, a.today.Location()); daysAgo == 0 {
		a.now = a.today.Add(-3 * time.Minute)
	}
	a.session, a.source, a.model, a.context = fmt.Sprintf("%08x", a.random.Uint32()), source, model, 14_000
	if a.signer = a.admin; source == supportAgent {
		a.signer = a.support
	}
	a.add(store.Event{Type: shape.TypeStart}, object{}, nil)
}

func (a *author) end() {
	if a.session != "" {
		a.wait(5)
		a.add(store.Event{Type: shape.TypeEnd}, object{}, nil)
	}
	a.session = ""
}

func (a *author) prompt(words string) {
	a.wait(20)
	a.add(store.Event{Type: shape.TypePrompt}, object{"prompt": words}, nil)
}

func (a *author) reply(words string) {
	a.wait(4)
	cached := a.context
	a.context += 900 + a.random.Int64N(6000)
	usage := shape.Usage{InputTokens: new(a.context), CacheReadTokens: &cached, OutputTokens: new(int64(len(words)/3) + 60 + a.random.Int64N(500))}
	a.add(store.Event{Type: shape.TypeModelCall}, shape.ModelCall{Model: a.model, Text: words, Usage: usage}.Content(), nil)
}

func (a *author) intend(action string, args, metadata any) objects.ID {
	a.wait(0.5)
	return a.add(store.Event{Type: shape.TypeIntent}, shape.Intent{Action: action, Args: a.json(args)}.Content(), metadata)
}

func (a *author) answer(intent objects.ID, seconds float64, outcome string, value any, blobs ...objects.Blob) objects.ID {
	a.wait(seconds)
	return a.add(store.Event{Type: shape.TypeResult, Links: []objects.ID{intent}, Body: objects.Body{Blobs: blobs}}, shape.Result{Outcome: outcome, Value: a.json(value)}.Content(), nil)
}

func (a *author) call(action string, args object, outcome string, value any) objects.ID {
	return a.answer(a.intend(action, args, nil), 0.6, outcome, value)
}

func (a *author) run(command string, seconds float64, exitCode int, output string, blobs ...objects.Blob) objects.ID {
	outcome := shape.OK
	if exitCode != 0 {
		outcome = shape.ToolError
	}
	return a.answer(a.intend("Bash", object{"command": command}, nil), seconds, outcome, object{"exit_code": exitCode, "stdout": output}, blobs...)
}

func (a *author) read(path string) {
	a.call("Read", object{"file_path": path}, shape.OK, a.files[path])
}

// edit replaces some of a file's text or, with no old text, adds to its end.
func (a *author) edit(path, old, replacement string) {
	before, existed := a.files[path]
	after, from := before+replacement, path
	var intent objects.ID
	if old != "" {
		after = strings.Replace(before, old, replacement, 1)
	}
	if existed {
		intent = a.intend("Edit", object{"file_path": path, "old_string": old, "new_string": replacement}, nil)
	} else {
		from, intent = "", a.intend("Write", object{"file_path": path, "content": after}, nil)
	}
	a.answer(intent, 0.1, shape.OK, nil)
	version := func(text string) shape.FileVersion {
		return shape.FileVersion{Exists: true, Sum: strings.TrimPrefix(objects.Sum([]byte(text)).String(), "v1:"), Mode: shape.ModeFile}
	}
	was, is := patch.Lines(before), patch.Lines(after)
	change := shape.FileChange{Path: path, After: version(after), Diff: patch.Unified(from, path, patch.Hunks(was, is, patch.Edits(was, is)))}
	if a.files[path] = after; existed {
		change.Before = version(before)
	}
	a.add(store.Event{Type: shape.TypeFileChange, Links: []objects.ID{intent}}, change.Content(), nil)
}

// delegate has a sub-agent do some work.
func (a *author) delegate(task string, work func() (finding string)) {
	model, node := a.model, fmt.Sprint("task-", a.random.Uint32())
	intent := a.intend("Agent", object{"prompt": task}, object{shape.NodeMember: node})
	a.parent, a.model = node, small
	finding := work()
	a.parent, a.model = "", model
	a.answer(intent, 1, shape.OK, finding)
}

const supportAgent = "support-agent"

func (a *author) enrol(key keys.Public) {
	_, err := govern.Register(a.ctx, a.admin, govern.Enrolment{Agent: supportAgent, Key: key, Shards: []string{view.SessionShard}})
	a.check(err)
	policy, err := govern.ParsePolicy([]byte(`{"agents":["support-agent"],"forbidden_actions":["delete_*"],"approval_required":["issue_credit"]}`))
	if a.check(err); err == nil {
		_, err = govern.SetPolicy(a.ctx, a.admin, "", policy)
		a.check(err)
	}
}

// ask is call under the policy.
func (a *author) ask(action string, args object, value any) objects.ID {
	intent := a.intend(action, args, nil)
	d, err := govern.Gate(record.Composer{Store: a.support}, view.SessionShard, record.Action{Name: action, Labels: record.Labels{SessionID: a.session}}, intent)
	if a.check(err); d.Allows() {
		return a.answer(intent, 0.6, shape.OK, value)
	}
	return a.answer(intent, 0.01, d.Outcome, object{"reason": d.Reason})
}

// think records a memory record, which cites an entry unless that is zero.
func (a *author) think(kind, statement string, confidence float64, cites objects.ID, dependsOn ...objects.ID) objects.ID {
	content := shape.Memory{Statement: statement, Confidence: &confidence}
	for _, id := range dependsOn {
		content.DependsOn = append(content.DependsOn, id.String())
	}
	if !cites.IsZero() {
		content.SourceRefs = []shape.SourceRef{{Shard: view.SessionShard, Entry: cites.String()}}
	}
	a.wait(0.3)
	return a.add(store.Event{Type: kind, Links: dependsOn}, content, nil)
}

func (a *author) erase(id objects.ID, reason string) {
	_, err := seal.Erase(a.ctx, (*repo.Repo)(a.admin), seal.EraseOptions{Revs: []string{id.String()}, Reason: reason})
	a.check(err)
}
