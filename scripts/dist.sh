#!/usr/bin/env bash
# dist.sh PLATFORM... builds static binaries, the Python wheel and their
# checksums into dist/. A platform is GOOS/GOARCH.
source "$(dirname "$0")/lib.sh"

rm -rf dist
mkdir dist

for platform in "$@"; do
	os=${platform%/*} arch=${platform#*/}
	name=dsm-$os-$arch
	[[ $os != windows ]] || name+=.exe
	echo "building dist/$name"
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -ldflags='-s -w' -o "dist/$name" ./cmd/dsm
done

echo "building the wheel"
python3 -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir dist ./python

cd dist
files=(*)
if have sha256sum; then sha256sum "${files[@]}"; else shasum -a 256 "${files[@]}"; fi >SHA256SUMS
