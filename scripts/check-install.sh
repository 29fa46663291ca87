#!/usr/bin/env bash
# Installs dsm outside the checkout, as users do, and runs the main job and the viewer with
# each installation: from dist/, which "make dist" fills, and from a git URL, which
# gives the last commit.
source "$(dirname "$0")/lib.sh"

checkout=$PWD commit=$(git rev-parse HEAD) module=$(go list -m)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export DSM_KEY_DIR=$work/keys
unset DSM_DATA_DIR

fail() {
	echo "error: $*" >&2
	exit 1
}

# main_job DIR runs the dsm in DIR/bin and the Python package in DIR/venv.
main_job() (
	PATH=$1/bin:$PATH
	export HOME=$1 XDG_CONFIG_HOME=$1/config # for the marks
	mkdir "$1/operator" "$1/auditor"
	cd "$1/operator"
	dsm version
	dsm init >/dev/null 2>&1
	key=$(dsm key show)
	printf '{"step":%d}\n' 1 2 3 | dsm append trace --stdin --quiet
	"$1/venv/bin/python" "$checkout/testdata/install/record.py"
	[[ $(dsm log --json | wc -l) -eq 6 ]] || fail "log does not give the entries back"
	dsm verify --key "$key" --quiet
	"$1/venv/bin/python" "$checkout/testdata/install/view.py"
	dsm bundle --shard sessions -o ../auditor/trail.tar

	cd ../auditor
	DSM_KEY_DIR=none dsm verify trail.tar --key "$key" --quiet
	perl -pi -e 's/refund/refunD/' trail.tar
	status=0
	dsm verify trail.tar --key "$key" --quiet >/dev/null 2>&1 || status=$?
	[[ $status == 1 ]] || fail "an altered bundle gave exit code $status"
)

# pip_install DIR REQUIREMENT
pip_install() {
	python3 -m venv --without-pip "$1/venv"
	python3 -m pip --python "$1/venv/bin/python" install --quiet --disable-pip-version-check "$2"
}

echo "== from dist/"
(cd dist && sha256sum --check --quiet SHA256SUMS)
mkdir -p "$work/dist/bin"
cp "dist/dsm-$(go env GOOS)-$(go env GOARCH)" "$work/dist/bin/dsm"
pip_install "$work/dist" dist/*.whl
main_job "$work/dist"

echo "== from a git URL"
# The module's name is not hosted: git is sent to this checkout, and nowhere else.
export GOPRIVATE=${module%/*} GIT_ALLOW_PROTOCOL=file CGO_ENABLED=0 GOFLAGS=-trimpath
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=url.file://$checkout.insteadOf GIT_CONFIG_VALUE_0=https://$module
cd "$work"
GOBIN=$work/git/bin go install "$module/cmd/dsm@$commit"
pip_install "$work/git" "git+file://$checkout@$commit#subdirectory=python"
main_job "$work/git"

echo "== as a dependency of another module"
mkdir user && cd user
cp "$checkout/testdata/install/main.go" .
go mod init example.com/user 2>/dev/null
go get "$module/repo@$commit" "$module/session@$commit"
[[ $(go run .) == "OK 3" ]] || fail "the module's trail does not verify"
"$work/dist/bin/dsm" verify --data-dir trail --quiet
echo "all installs work"
