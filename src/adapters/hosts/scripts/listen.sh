#!/bin/bash
# Answers each connection to $port with $token, until stdin ends.
# shellcheck disable=SC2154
timeout 120 systemd-socket-activate --listen "0.0.0.0:$port" --accept --inetd /bin/echo "$token" &>/dev/null &
listener=$!
for _ in {1..100}; do
    said=$({ cat </dev/tcp/127.0.0.1/"$port"; } 2>/dev/null)
    [[ $said != "$token" ]] || break
    sleep 0.1
done
[[ $said != "$token" ]] || printf '\n@gcluster listens=true\n'
[[ $said != "$token" ]] || read -r _
kill $listener
