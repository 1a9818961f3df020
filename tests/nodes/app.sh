#!/usr/bin/env bash
# The workload, run by BusyBox's shell. It serves HTTP, and writes what happens to it in a journal.
# After SIGTERM it carries on for STOPS_AFTER seconds, and then exits with EXIT_CODE.
: "${POD:?}" "${STOPS_AFTER:?}" "${EXIT_CODE:?}"

note() { echo "$EPOCHREALTIME $*" >>"/journals/$POD"; }

trap 'exit "$EXIT_CODE"' USR1
trap 'note sigterm; (busybox sleep "$STOPS_AFTER"; kill -USR1 $$) &' TERM

busybox mkdir /www
echo "$POD" >/www/index.html
busybox httpd -p 8000 -h /www

while true; do
  read -r kind </told/interruption
  read -r deadline </told/deadline
  note alive "$kind" "$deadline"
  # A signal interrupts `wait`, but not a command in the foreground.
  busybox sleep 0.25 &
  wait $!
done
