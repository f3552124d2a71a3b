# shellcheck shell=bash
# The blank disk with what a host needs to download for itself.

build_curl_disk() { build_blank_disk "$1" curl,ca-certificates; }
