# Sourced by every script here. Moves to the module's root and sets TOOLS, the
# folder that counterparts are installed into, with its bin first on PATH.
# shellcheck shell=bash
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
mkdir -p "${DSM_TOOLS_DIR:-.tools}/bin"
TOOLS=$(cd "${DSM_TOOLS_DIR:-.tools}" && pwd)
PATH=$TOOLS/bin:$PATH

have() { command -v "$1" >/dev/null; }

# go_tool NAME PACKAGE VERSION installs a Go program as $TOOLS/bin/NAME, unless
# that version is there already.
go_tool() {
	local name=$1 package=$2 version=$3
	if built_from "$TOOLS/bin/$name" "$version"; then
		return
	fi
	echo "installing $name $version"
	local staging=$TOOLS/staging/$name
	GOBIN=$staging go install "$package@$version"
	mv "$staging"/* "$TOOLS/bin/$name"
}

# built_from PROGRAM VERSION succeeds if a Go program's module has that version.
built_from() {
	[[ $(go version -m "$1" 2>/dev/null | awk '$1 == "mod" { print $3 }') == "$2" ]]
}

# conda_tool NAME PACKAGE [VERSION] installs a program from conda-forge as
# $TOOLS/bin/NAME, unless that version is there already.
conda_tool() {
	local name=$1 package=$2 version=${3:-}
	local home=$TOOLS/$package
	if ! compgen -G "$home/conda-meta/$package-${version:-*}-*.json" >/dev/null; then
		echo "installing $package $version"
		micromamba create --quiet --yes --prefix "$home" --channel conda-forge "$package${version:+==$version}"
	fi
	ln -sf "$home/bin/$name" "$TOOLS/bin/$name"
}

# system_tool NAME makes sure of a program whose Debian and conda-forge packages
# share its name. Only CI installs anything outside $TOOLS.
system_tool() {
	local name=$1
	if have "$name"; then
		return
	elif have micromamba; then
		conda_tool "$name" "$name"
	else
		debian_package "$name"
	fi
}

# debian_package NAME installs a system package in CI, and elsewhere asks for it.
debian_package() {
	if [[ -n ${CI:-} && $EUID == 0 ]] && have apt-get; then
		apt-get update -qq
		DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$1"
	else
		echo "install $1 with your package manager" >&2
		return 1
	fi
}
