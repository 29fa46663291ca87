// Command dsm records what AI agents did as signed, hash-chained entries, and
// verifies such records offline. Run "dsm help" for its commands.
//
// A command is a line of the table below, and a kong struct with a method
// Run(*env) error in the file of its name. It turns flags into one library call
// and the result into text or JSON; version.go is the smallest example.
package main

import (
	"os"
	"reflect"
	"runtime"

	"github.com/dsmlog/dsm/internal/cli"
)

// env is what a command runs in. Its own methods open the repository.
type env struct{ *cli.Env }

var commands = cli.Commands{Type: reflect.TypeFor[table](), Overview: overview}

func main() {
	growStack(false)
	e := &cli.Env{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	args := os.Args[1:]
	if hook, dataDir := usualHook(args); hook != nil {
		e.DataDir = dataDir
		os.Exit(e.Conduct(hook, args, func() error { return hook.Run(&env{e}) }))
	}
	os.Exit(commands.Execute(e, args, &env{e}))
}

// growStack has the runtime enlarge the stack once, while it is empty. Doubling it
// step by step, with every frame to adjust, takes a thirtieth of a short command.
//
//go:noinline
func growStack(touch bool) {
	if touch { // never, so that its pages cost nothing until they are used
		var frame [56 << 10]byte
		runtime.KeepAlive(&frame)
	}
}

// overview must fit a screen of 24 lines of 80 columns, with the prompt after it.
const overview = `Usage: dsm <command> [flags]
Record what AI agents did, as signed entries that anyone can verify offline.

Record  init     Create a repository and its signing key
        hook     Record a coding agent, as in: dsm hook install claude
        import   Take in past sessions, as in: dsm import --agent claude
        run      Run a command, and record it with its output
        append   Record any text or JSON
        serve    Record agents that hold no key, and OpenTelemetry
        doctor   Say whether this project is being recorded
Read    web      Read all of it in a browser
        status   List the shards
        log      List entries, newest first
        show     Show an entry in full
        session  List sessions, or record one from a script
        replay   Show what happened, as in: dsm replay --session last
        stats    Sum up actions, tokens and cost, as in: dsm stats --by day
        diff     Show what a session did to files, as a patch
        blame    Show the session, model and prompt behind each line
        recall   Search all entries by their words
Prove   verify   Check that nothing was altered, reordered or lost
        report   Write one HTML page for an auditor
"dsm help COMMAND" explains one, "dsm help --all" lists all, "dsm demo" shows.
`

// table lists the commands as "help --all" does. [cli.Commands] explains the tags.
type table struct {
	Init   initCmd   `cmd:"" heading:"Record and read" help:"Create a repository and its signing key." example:"dsm init --origin billing.example.com"`
	Append appendCmd `cmd:"" help:"Record an entry, and print its ID once it is durable." example:"dsm append billing '{\"action\":\"refund\",\"order\":1042}' --type intent --session-id s-12\ndsm append billing 'invoice sent' --attach invoice.pdf\nmy-agent | dsm append trace --stdin"`
	Log    logCmd    `cmd:"" help:"List entries, newest first." example:"dsm log billing --oneline -n 20\ndsm log --since 2h --type intent --grep refund\ndsm log sessions --action refund --outcome tool_error\ndsm log trace --reverse --json | jq .content"`
	Show   showCmd   `cmd:"" help:"Show an entry in full." example:"dsm show 3f9a1c\ndsm show billing~2 --json"`
	Status statusCmd `cmd:"" help:"List the shards with their sizes and tips, or sum one up." example:"dsm status\ndsm status sessions --json"`
	Reflog reflogCmd `cmd:"" help:"List the sizes and tips that a shard has reached." example:"dsm reflog billing -n 5"`

	Verify    verifyCmd    `cmd:"" heading:"Check, repair and manage keys" help:"Check that no entry or attachment was altered, reordered or lost, and who signed." example:"dsm verify\ndsm verify --shard billing --key \"$(cat trusted.key)\" --json\ndsm verify audit.tar --key \"$(cat trusted.key)\""`
	Fsck      fsckCmd      `cmd:"" help:"Verify, and also check attachments, indexes, refs and stray files." example:"dsm fsck"`
	Reconcile reconcileCmd `cmd:"" help:"Repair shards after a crash, or put a loss on record." example:"dsm reconcile\ndsm reconcile --shard billing --allow-truncation --reason 'disk failed; no backup'"`
	GC        gcCmd        `cmd:"" help:"Repack, so that the repository is smaller and verifies faster." example:"dsm gc"`
	Key       keyCmd       `cmd:"" help:"Make, list, add, rotate and revoke signing keys." example:"dsm key add --agent billing-bot --shard billing\ndsm append billing hello --as billing-bot"`

	Hook    hookCmd    `cmd:"" heading:"Record agents and their sessions" anywhere:"" help:"Record a coding agent through its hooks." example:"dsm hook install claude\ndsm hook uninstall claude"`
	MCP     mcpCmd     `cmd:"" help:"Record the tool calls of an MCP server, or be one." example:"dsm mcp proxy -- npx -y @modelcontextprotocol/server-filesystem .\ndsm mcp serve"`
	Run     runCmd     `cmd:"" help:"Run a command, and record it with its output and exit code." example:"dsm run -- make deploy\ndsm run --strict --session-id s-12 -- ./migrate.sh --all"`
	Session sessionCmd `cmd:"" help:"Record an agent's actions, each as an intent and its result." example:"S=$(dsm session start --source billing-agent)\nI=$(dsm session act \"$S\" refund '{\"order\":1042}')\ndsm session confirm \"$I\" '{\"amount\":49}'\ndsm session end \"$S\""`
	Doctor  doctorCmd  `cmd:"" help:"Say whether this project is being recorded, and if not, what to run." example:"dsm doctor\ndsm doctor --json"`
	Flush   flushCmd   `cmd:"" help:"Write the events that recorders have spooled." example:"dsm flush\ndsm flush --wait 1m"`
	Orphans orphansCmd `cmd:"" help:"List the intents that have no result." example:"dsm orphans\ndsm orphans --shard sessions --json"`
	Web     webCmd     `cmd:"" help:"Read the trail in a browser, with the verdict on every page." example:"dsm web\ndsm web --prices prices.json\ndsm web audit.tar --key \"$(cat trusted.key)\"\ndsm web --repos /srv/trails --trusted-keys fleet.keys"`
	Replay  replayCmd  `cmd:"" help:"Verify a shard, then show it in order with each intent beside its result." example:"dsm replay --session last\ndsm replay sessions --session s-12 --json"`
	Stats   statsCmd   `cmd:"" help:"Count sessions, actions, model calls and tokens, and what they cost." example:"dsm stats --by day --since 30d\ndsm stats --by model --prices prices.json --json"`
	Diff    diffCmd    `cmd:"" help:"Print what a session or a call did to files, as a patch." example:"dsm diff --session last --stat\ndsm diff --session last | git apply -R\ndsm diff 3f9a1c"`
	Blame   blameCmd   `cmd:"" help:"Show the session, model and prompt behind each line of a file." example:"dsm blame calc.py\ndsm blame calc.py -L 10,20 --json"`

	Serve serveCmd `cmd:"" heading:"Collector" help:"Record for agents that hold a token and no key, and for OpenTelemetry." example:"dsm serve\ndsm serve --listen :4318 --tls-cert chain.pem --tls-key key.pem --checkpoint-every 5m --push /mnt/backup/agent"`
	Token tokenCmd `cmd:"" help:"Add, list and revoke the collector's tokens." example:"dsm token add billing-bot > billing-bot.token\ndsm token revoke billing-bot"`

	Memory     memoryCmd     `cmd:"" heading:"Memory" help:"Record what an agent knew and decided, and explain a decision." example:"F=$(dsm memory fact 'Order 1042 arrived broken.' --attach photo.jpg)\nD=$(dsm memory decision 'Refund order 1042.' --depends-on \"$F\" --confidence 0.9)\ndsm memory explain \"$D\""`
	Recall     recallCmd     `cmd:"" help:"Search all entries by their words, the best match first." example:"dsm recall refund order 1042\ndsm recall 退款 --since 7d --json"`
	Context    contextCmd    `cmd:"" help:"Pack what is recalled and verified for a prompt, within a token budget." example:"dsm context 'order 1042' --max-tokens 1500 --session s-12"`
	Provenance provenanceCmd `cmd:"" help:"Check that entries exist and that their chains hold." example:"dsm provenance 3f9a1c 77b2e0 --key \"$(cat trusted.key)\""`

	Import     importCmd     `cmd:"" heading:"Other formats" help:"Store an agent's past sessions, or another tool's verified records." example:"dsm import --agent claude\ndsm import ../agent/data\ndsm import ledger.jsonl --shard billing"`
	Export     exportCmd     `cmd:"" help:"Verify a shard and write it as a GEF ledger, JSON Lines or CSV." example:"dsm export sessions --format csv -o sessions.csv\ndsm export sessions --format gef --key-file guardclaw.pem"`
	Read       readCmd       `cmd:"" help:"Print the newest entries as Daryl does, newest first." example:"dsm read sessions --limit 20"`
	Tail       tailCmd       `cmd:"" help:"Print the newest entries as Daryl does, then each new one." example:"dsm tail sessions --color"`
	ListShards listShardsCmd `cmd:"" help:"List the shards as Daryl does, one a line." example:"dsm list-shards --data-dir data"`

	Erase      eraseCmd      `cmd:"" heading:"Erase, seal and archive" help:"Destroy bodies, on the record. The chain still verifies." example:"dsm erase billing@0 --reason 'held a card number'\ndsm erase --subject ann@example.com --reason 'request 12' --certificate request-12.json\ndsm erase --shard billing --grep sk-live- --reason 'leaked key' --dry-run\ndsm erase --shard billing --before 2025-01-01 --reason retention"`
	Hold       holdCmd       `cmd:"" help:"Put a shard or a session under a legal hold, on the record." example:"dsm hold add case-7 --shard billing --reason 'letter of 3 March'\ndsm hold release case-7 --reason settled"`
	Retention  retentionCmd  `cmd:"" help:"Keep entries for a least age, and erase their bodies after a greatest." example:"dsm retention set --shard 'sessions*' --min 30d --max 2y\ndsm retention apply --dry-run"`
	Drain      drainCmd      `cmd:"" help:"Let a shard take only results of open intents and session ends." example:"dsm drain sessions"`
	Seal       sealCmd       `cmd:"" help:"Verify a shard, close it for good, and archive it." example:"dsm seal --shard billing\ndsm seal --shard billing --archive archives --prune"`
	SealVerify sealVerifyCmd `cmd:"" help:"Recompute seals from the live data and the archives at hand." example:"dsm seal-verify --shard billing\ndsm seal-verify --archive /mnt/cold/archives"`
	Sealed     sealedCmd     `cmd:"" help:"List the sealed shards and their archives." example:"dsm sealed"`
	Restore    restoreCmd    `cmd:"" help:"Bring a pruned or damaged shard back from its archive." example:"dsm restore archives/billing-*.tar"`

	Clone cloneCmd `cmd:"" heading:"Mirrors" help:"Make a mirror of a repository, verifying all of it." example:"dsm clone /srv/agent/.dsm mirror --key \"$(cat trusted.key)\""`
	Fetch fetchCmd `cmd:"" help:"Bring a mirror up to date. Fails if its origin was rolled back or has forked." example:"dsm fetch --data-dir mirror\ndsm fetch --data-dir mirror --apply-erasures"`
	Push  pushCmd  `cmd:"" help:"Send new entries to a copy in a directory, on an SSH host or in S3." example:"dsm push /mnt/backup/agent\ndsm push /mnt/backup/agent --apply-erasures"`

	Report     reportCmd     `cmd:"" heading:"Reports and proofs" help:"Verify the trail and write it as one HTML page for an auditor." example:"dsm report -o report.html\ndsm report --shard sessions --since 7d --key \"$(cat trusted.key)\" -o week.html\ndsm report audit.tar --key \"$(cat trusted.key)\" -o mine.html"`
	Bundle     bundleCmd     `cmd:"" help:"Write one signed tar file that an auditor can check with the public key alone." example:"dsm bundle -o audit.tar\ndsm bundle --session s-12 -o s-12.tar\ndsm bundle --shard billing --since 2026-03-01 --until 2026-03-31 -o march.tar"`
	Checkpoint checkpointCmd `cmd:"" help:"Sign a few lines that commit to every shard, to keep somewhere else." example:"dsm checkpoint > kept.note\ndsm verify --against kept.note"`
	Anchor     anchorCmd     `cmd:"" help:"Have checkpoints cosigned and timestamped, and check that evidence." example:"dsm anchor witness --policy witnesses.policy\ndsm anchor verify --policy witnesses.policy"`
	Witness    witnessCmd    `cmd:"" help:"Run a witness, which cosigns only one history of each repository." example:"dsm witness init example.com/witness\ndsm witness add \"$(cat billing.vkey)\"\ndsm witness serve"`
	Receipt    receiptCmd    `cmd:"" help:"Prove one entry to someone who has no copy of the repository." example:"dsm receipt issue billing --task 'refund 1042' > receipt.json\ndsm receipt verify receipt.json --key \"$(cat trusted.key)\""`
	Attest     attestCmd     `cmd:"" help:"Bind an input, an output, a model and an agent under one signature." example:"dsm attest create --input prompt.txt --output answer.txt --model small-1 > attestation.json"`
	Dispatch   dispatchCmd   `cmd:"" help:"Bind one agent's request to another's work, across repositories." example:"dsm dispatch create plans --target worker --task 'refund 1042' > dispatch.json\ndsm dispatch verify dispatch.json --receipt receipt.json"`

	Identity   identityCmd   `cmd:"" heading:"Governance and audits" help:"Register and revoke agents, and show their owners, keys and trust." example:"dsm identity register billing-bot --model toy-1\ndsm identity list"`
	Policy     policyCmd     `cmd:"" help:"Say what your agents may do, and answer the calls that wait for you." example:"dsm policy set policy.json\ndsm policy pending\ndsm policy approve 3f2a9c1b7d40"`
	Audit      auditCmd      `cmd:"" help:"Verify the trail, then check the recorded actions against a policy file." example:"dsm audit --policy rules.json -o report.json\ndsm audit verify report.json --key \"$(cat trusted.key)\""`
	Admit      admitCmd      `cmd:"" help:"Apply the owner's policy to entries that agents signed, and record each decision." example:"dsm admit sessions@4 agent_memory"`
	Collective collectiveCmd `cmd:"" help:"Share admitted entries between agents, and read what all have shared." example:"dsm collective push sessions --as billing-bot\ndsm collective read --max-tokens 2000"`
	Proposal   proposalCmd   `cmd:"" help:"Check a model's proposal for form, honesty and boundaries, and record it." example:"dsm proposal submit answer.json --context context.json"`

	HashObject   hashObjectCmd   `cmd:"" heading:"Plumbing, for scripts and other programs" help:"Print a file's ID, and with -w store it as a blob." example:"dsm hash-object -w invoice.pdf"`
	CatFile      catFileCmd      `cmd:"" help:"Write the exact bytes of an entry, a body or a blob." example:"dsm cat-file billing@0 | sha256sum\ndsm rev-list billing | dsm cat-file --batch"`
	CountObjects countObjectsCmd `cmd:"" help:"Count entries, packs and blobs, and the bytes they take." example:"dsm count-objects"`
	VerifyPack   verifyPackCmd   `cmd:"" help:"Check pack files, each by itself." example:"dsm verify-pack .dsm/packs/billing/*.pack"`
	RevParse     revParseCmd     `cmd:"" help:"Print the full ID that a REV names." example:"dsm rev-parse billing~1"`
	RevList      revListCmd      `cmd:"" help:"List a shard's IDs, newest first." example:"dsm rev-list billing -n 10"`
	ShowRef      showRefCmd      `cmd:"" help:"List the tip of each shard." example:"dsm show-ref"`
	UpdateRef    updateRefCmd    `cmd:"" help:"Move a shard's tip. Moving it back is a truncation, on the record." example:"dsm update-ref billing billing@41 --allow-truncation --reason 'written with a stolen key'"`
	Scan         scanCmd         `cmd:"" help:"Plan a read of many repositories, or verify one part of it and print its rows. Spark runs this." example:"dsm scan --repos fleet --trusted-keys fleet.keys > parts.jsonl\nhead -1 parts.jsonl | dsm scan --part -"`
	UploadPack   uploadPackCmd   `cmd:"" help:"Serve a clone or fetch. ssh runs this on the other host." example:"dsm upload-pack /srv/agent/.dsm"`
	ReceivePack  receivePackCmd  `cmd:"" help:"Take a push. ssh runs this on the other host." example:"dsm receive-pack /srv/mirrors/agent"`

	Demo       demoCmd       `cmd:"" heading:"About dsm" help:"Record a trail in a temporary directory, see a changed byte caught, and explain a decision." example:"dsm demo\ndsm demo --web"`
	Version    versionCmd    `cmd:"" help:"Print the version." example:"dsm version"`
	Completion completionCmd `cmd:"" help:"Print a script that completes commands, flags and shard names." example:"source <(dsm completion bash)\nsource <(dsm completion zsh)\ndsm completion fish | source"`
}
