# shellcheck shell=sh disable=SC2016
# Connects to address $1, port $2, prints "+", then copies between the socket and stdin and stdout.
if command -v bash >/dev/null; then
	exec bash -c '
		exec 3<>"/dev/tcp/$1/$2" || exit
		printf +
		exec 2>/dev/null
		cat <&3 &
		exec >/dev/null
		cat >&3
		kill $!' bash "$1" "$2"
elif command -v perl >/dev/null; then
	exec perl -MIO::Socket::IP -e '
		$s = IO::Socket::IP->new(PeerHost => $ARGV[0], PeerPort => $ARGV[1]) or die "$@\n";
		syswrite STDOUT, "+";
		close STDERR;
		$| = 1;
		unless ($child = fork) { print while sysread $s, $_, 65536; exit }
		close STDOUT;
		print $s $_ while sysread STDIN, $_, 65536;
		kill "TERM", $child' -- "$1" "$2"
elif command -v nc >/dev/null; then
	said=$(nc -vz -- "$1" "$2" 2>&1) || { echo "$said" | tail -n 1 >&2; exit 1; }
	printf +
	exec nc -- "$1" "$2"
fi
echo "sshd forbids TCP forwarding, and the host has no bash, perl or nc" >&2
