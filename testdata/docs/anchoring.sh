cp "$TSA_ROOT" tsa.pem

at_asking_witnesses() {
	mkfifo listening
	dsm witness serve --listen 127.0.0.1:0 >listening &
	exec 3<listening
	read -r WITNESS_URL <&3
}
