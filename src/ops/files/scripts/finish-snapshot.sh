# shellcheck shell=bash
# Makes the job's folder from the files that were sent. Those on stdin become its own, and the others are hard links.
# Arguments: the snapshot's top folder, and the project's name.
cd -- "$1/.sent" || exit
cp --archive --link . "../$2" 2>/dev/null || { rm -rf "../$2" && cp --archive --reflink=auto . "../$2"; }
cat >../.own
xargs -0r -a ../.own cp --parents --preserve=mode,timestamps --reflink=auto --remove-destination --target-directory "../$2"
cd "../$2" || exit
xargs -0r -a ../.own chmod u+w
mv ../.own ../.whole
