#!/bin/sh
# sh deploy/make-keys.sh FOLDER
#
# Writes cert.pem and key.pem for Dask's TLS, unless they are there. The certificate is its own authority, so only
# those who can read the key are let in.
set -eu
umask 077
mkdir -p "$1"
cd "$1"
if [ ! -s cert.pem ] || [ ! -s key.pem ]; then
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 -subj /CN=mfpipe \
        -keyout key.pem -out cert.pem
fi
