# shellcheck shell=bash
# Makes a snapshot's top folder, and prints the folders from which rsync may take files that it need not send.
# Arguments: that top folder, and the project's name.
shopt -s nullglob
mkdir -p -- "$1/.sent"
cd -- "$1/.." || exit
last=
for mark in */.whole; do
    [[ ! -d ${mark%/*}/$2 || ! $mark -nt $last ]] || last=$mark
done
[[ ! $last ]] || echo "../../${last%/*}/.sent"
# rsync's versions differ in how they quote a name.
[[ ! $2 =~ ^[A-Za-z0-9._-]+$ || ! -d $HOME/$2 ]] || echo "../../../../$2"
