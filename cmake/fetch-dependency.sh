#!/usr/bin/env bash
# Installs one library under a folder, without root. Its CMake package is then below FOLDER/usr.
#
#   fetch-dependency.sh FOLDER apt PACKAGE
#   fetch-dependency.sh FOLDER git URL COMMIT [CMAKE_OPTION...]
set -euo pipefail

folder=$1 method=$2
shift 2
parent=$(dirname "$folder")
mkdir -p "$parent"
scratch=$(mktemp -d "$parent/partial.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

from_apt() {
  local package=$1 lists=$parent/apt-lists
  local options=(-qq -o "Dir::State::Lists=$lists" -o "Dir::Cache=$scratch" -o Acquire::Languages=none
    -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1)
  # Private lists, as the system's may be stale and only root can update them. One broken source is no reason
  # to stop.
  if [[ -z $(find "$lists" -name '*Packages*' -mmin -60 2>/dev/null) ]]; then
    mkdir -p "$lists/partial"
    apt-get "${options[@]}" update || true
  fi
  # A development package lacks its own shared library, which is in a package of the same source.
  local runtime
  runtime=$(apt-cache "${options[@]}" depends "$package" | grep -oP "Depends: \K${package%-dev}[0-9]\S*" | sort -u || true)
  apt-get "${options[@]}" download "$package" ${runtime:+"$runtime"}
  for archive in ./*.deb; do dpkg -x "$archive" root; done
}

from_git() {
  local url=$1 commit=$2 cmake=${CMAKE_COMMAND:-cmake}
  shift 2
  git init -q source
  git -C source fetch -q --depth 1 "$url" "$commit"
  git -C source checkout -q FETCH_HEAD
  "$cmake" -S source -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX=/usr -DCMAKE_INSTALL_LIBDIR=lib \
    -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DBUILD_TESTING=OFF "$@"
  "$cmake" --build build --parallel "$(nproc)"
  DESTDIR=$scratch/root "$cmake" --install build
}

"from_$method" "$@"
rm -rf "$folder"
mv root "$folder"
