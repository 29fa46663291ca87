dsm init
dsm append billing hello

at_revocation_and_theft() {
	seq 50 | dsm append billing --stdin --quiet --as bot
}
