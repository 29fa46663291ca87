# In ~/.zshrc, after compinit: source <(dsm completion zsh)
_dsm() {
	local -a candidates
	candidates=(${(f)"$(dsm completion zsh --candidates -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	if (( $#candidates )); then
		compadd -a candidates
	else
		_files
	fi
}
compdef _dsm dsm
