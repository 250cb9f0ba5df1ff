#!/bin/sh
# Unpacks the distribution's PgBouncer and the libraries that few machines have into FOLDER/bin. It needs no root.
# conda-forge has no PgBouncer.
set -eu
command -v apt-get >/dev/null || { echo "install PgBouncer, and put it on PATH" >&2; exit 1; }
mkdir -p "$1/bin"
bin=$(cd "$1/bin" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
cd "$work"
mkdir -p lists/partial cache
# The machine's own lists of packages may be missing or old.
own="-qq -o Dir::State::Lists=$work/lists -o Dir::Cache=$work/cache -o APT::Sandbox::User=$(id -un)"
apt-get $own update
libraries=$(apt-cache $own -q=0 depends pgbouncer | awk '$1 == "Depends:" && $2 ~ /^lib(event|c-?ares)/ { print $2 }')
apt-get $own download pgbouncer $libraries
for package in *.deb; do dpkg-deb --extract "$package" files; done
cp files/usr/lib/*/*.so.* files/usr/sbin/pgbouncer "$bin"
