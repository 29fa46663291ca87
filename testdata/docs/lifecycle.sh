dsm init
dsm key show >trusted.key
seq 5 | dsm append billing --stdin --quiet
dsm append billing '{"token":"sk-live-4242"}' --session-id s-12
