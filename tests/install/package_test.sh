#!/usr/bin/env bash
# Unpacks the package away from the checkout, and runs it as the images do: not as root, and with no
# environment. package_test.sh BUILD_DIR
# shellcheck source=tests/deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/common.sh"

consumer=$PWD/tests/install/consumer
chmod 777 "$work"
cd "$work"
cpack --config "$1/CPackConfig.cmake" -B packed >pack.log
mkdir 'moved here'
tar --extract --file packed/epipole-*.tar.gz --strip-components 1 --directory 'moved here'
rm -r packed
tree="$work/moved here"
[[ $(ls "$tree/bin") == epipole && $(ls "$tree/lib") == epipole ]] || fail "it holds other files"
for script in bash-completion/completions/epipole zsh/site-functions/_epipole \
  fish/vendor_completions.d/epipole.fish; do
  grep --quiet people "$tree/share/$script" || fail "$script"
done
ln --symbolic "$tree/bin/epipole" linked
installed=(env -i "$work/linked")
if ((EUID == 0)); then
  installed=(setpriv --reuid 65532 --regid 65532 --clear-groups "${installed[@]}")
fi

"${installed[@]}" synth scene --frames 10 --occluders 0 2>synth.log
"${installed[@]}" track scene --output tracks.csv --render tracks.mp4 2>track.log
expect_good_tracks scene tracks.csv "${installed[@]}"

address=$host:15051
"${installed[@]}" serve --listen "$address" --admin '' 2>server.log &
server=$!
wait_until grep --quiet serving server.log
"${installed[@]}" track scene --server "$address" --output served.csv 2>served.log
cmp tracks.csv served.csv || fail "the server tracks otherwise"
if grep -e "$CONDA_PREFIX" -e "$1/matio" "/proc/$server/maps"; then fail "it uses the build's environment"; fi

grpcurl -plaintext "$address" epipole.v1.TrackerService/ListModels >grpcurl.log
grep --quiet '"sam2"' grpcurl.log || fail "reflection does not work"

CXX=g++ CXXFLAGS=-DNDEBUG cmake -S "$consumer" -B consumer -G Ninja \
  -DCMAKE_PREFIX_PATH="$tree;$CONDA_PREFIX" >consumer.log
cmake --build consumer --parallel 2 >consumer.log || fail "the client does not build"
consumer/consumer "$address" >consumer.log || fail "the client does not track"

kill -TERM $server
wait $server || fail "it exits with $?"
