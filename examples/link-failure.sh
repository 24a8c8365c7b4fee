#!/bin/sh
# Tests a tool through a link failure. The tool here is iblinkinfo: put yours in
# its place. Run the script on a cluster of its own:
#
#     ibex run -- examples/link-failure.sh
set -eu

# expect COUNT WHEN fails unless the tool sees that many ends of links down.
expect() {
	report=$(iblinkinfo)
	down=$(printf '%s\n' "$report" | grep -c 'Down/' || true)
	if [ "$down" -ne "$1" ]; then
		printf '%s\n%s: %s ports are down, not %s\n' "$report" "$2" "$down" "$1" >&2
		exit 1
	fi
}

unused=$(iblinkinfo | grep -c 'Down/' || true)

ibex link down leaf1:7
ibex wait # until the manager has routed around it
expect $((unused + 2)) "with a cable out"

ibex link up leaf1:7
ibex wait
expect "$unused" "with the cable back"

echo "ok: the tool saw the link fail and return"
