dsm init --data-dir ../writer
dsm append --data-dir ../writer billing '{"action":"refund"}'
dsm export --data-dir ../writer billing --format gef -o ledger.jsonl
SIGNER=$(dsm key show --data-dir ../writer)
HEAD=$(dsm verify ledger.jsonl --json | grep -o '"chain_head_hash": *"[0-9a-f]*' | grep -o '[0-9a-f]*$')
dsm init
