# shellcheck shell=bash
# Cancels the jobs that are the arguments, or with none all of the user's, and prints their ids.
queued=$(squeue --noheader --all --array --format '%i %F')
for job; do
    grep -qE "^$job | $job\$" <<<"$queued" || refuse "there is no job $job in the queue" "\`gcluster jobs\` lists them"
done
(($#)) || { mapfile -t jobs < <(squeue --noheader --all --me --format %F | sort -nu) && set -- "${jobs[@]}"; }
(($# == 0)) || { scancel "$@" && printf '%s\n' "$@"; }
