#!/bin/sh
printf "[%s]" "$@"
touch /srv/t/ran
