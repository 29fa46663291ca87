#!/usr/bin/env bash
# OpenSSH's server is what clones and pushes over SSH are tested against. Debian's
# package is unpacked and not installed, which would start a service.
source "$(dirname "$0")/../lib.sh"

PATH=$PATH:/usr/sbin
if ! have ssh || ! have ssh-keygen; then
	echo "install OpenSSH's client with your package manager" >&2
	exit 1
fi

if [[ -x /usr/sbin/sshd ]]; then
	ln -sf /usr/sbin/sshd "$TOOLS/bin/sshd"
elif ! have sshd; then
	home=$TOOLS/openssh
	mkdir -p "$home"
	download() { (cd "$home" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" openssh-server libwrap0); }
	download || { [[ -n ${CI:-} && $EUID == 0 ]] && apt-get update -qq && download; }
	for package in "$home"/*.deb; do
		dpkg-deb --extract "$package" "$home"
	done
	libraries=$(dirname "$(find "$home" -name libwrap.so.0)")
	printf '#!/bin/sh\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$libraries" "$home/usr/sbin/sshd" >"$TOOLS/bin/sshd"
	chmod +x "$TOOLS/bin/sshd"
fi

# Run by root, sshd drops to an account and a directory that its package would make.
if [[ $EUID == 0 ]] && ! { id sshd &>/dev/null && [[ -d /run/sshd ]]; }; then
	if [[ -z ${CI:-} ]]; then
		echo "as root, sshd needs the user sshd and /run/sshd: install openssh-server" >&2
		rm "$TOOLS/bin/sshd"
		exit 1
	fi
	id sshd &>/dev/null || useradd --system --no-create-home --home-dir /run/sshd --shell /usr/sbin/nologin sshd
	mkdir -p /run/sshd
fi
