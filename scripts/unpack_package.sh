#!/bin/sh
# unpack_package.sh PACKAGE FOLDER/PROGRAM
# Takes a program that conda-forge lacks from the distribution's package, with the libraries that few machines have.
# It needs no root.
set -eu
package=$1
program=$(basename "$2")
command -v apt-get >/dev/null || { echo "install $program, and put it on PATH" >&2; exit 1; }
mkdir -p "$(dirname "$2")"
bin=$(cd "$(dirname "$2")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
cd "$work"
mkdir -p lists/partial cache
# The machine's own lists of packages may be missing or old.
own="-qq -o Dir::State::Lists=$work/lists -o Dir::Cache=$work/cache -o APT::Sandbox::User=$(id -un)"
apt-get $own update
libraries=$(apt-cache $own -q=0 depends "$package" | awk '$1 == "Depends:" && $2 ~ /^lib(event|c-?ares)/ { print $2 }')
apt-get $own download "$package" $libraries
for archive in *.deb; do dpkg-deb --extract "$archive" files; done
find files/usr \( -path "*bin/$program" -o -name '*.so.*' \) -exec cp {} "$bin" \;
