#!/bin/sh
# Takes one backup into FOLDER as PREFIX.TIME.backup, then deletes all but the newest KEEP of those.
# No run lasts longer than MINUTES. This is for BusyBox, which is all that the runner image has.
set -eu
folder=$1 prefix=$2 keep=$3 minutes=$4
export LC_ALL=C
cd "$folder"

# A run that was killed leaves its draft. A recent one may be that of a Job started by hand.
find . -maxdepth 1 -name ".$prefix.draft.*" -mmin "+$minutes" -exec rm -rf {} +

draft=$(mktemp -d ".$prefix.draft.XXXXXX")
trap 'rm -rf "$draft"' EXIT
# As a container's first process, the shell would ignore SIGTERM. It takes a signal only in `wait`.
trap 'kill $! 2>/dev/null || true; exit 143' TERM INT

status=0
countersign backup --json "$draft/backup" &
wait $! || status=$?

if [ "$status" != 0 ]; then
  # The command writes the file and still fails if the store has damaged records. That copy is better than none.
  if [ -f "$draft/backup" ]; then
    mv -f "$draft/backup" "$prefix.damaged"
    echo "What could be copied is in $prefix.damaged." >&2
  fi
  echo "The backup failed. The earlier ones are kept." >&2
  exit "$status"
fi

new=$prefix.$(date -u +%Y%m%dT%H%M%SZ).backup
mv -f "$draft/backup" "$new"
sync .
echo "Wrote $new."

# Oldest first. The new one is left out, so that it stays even if a wrong clock dated others later.
set --
for file in "$prefix".[0-9]???????T??????Z.backup; do
  [ "$file" = "$new" ] || set -- "$@" "$file"
done
while [ $# -ge "$keep" ]; do
  rm -f "$1"
  echo "Deleted $1."
  shift
done
