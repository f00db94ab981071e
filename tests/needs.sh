# Sourced by the scripts that run tests and benchmarks.

# Debian keeps servers there, off an ordinary user's PATH.
export PATH="$PATH:/usr/sbin"

# need PROGRAM [PACKAGE]: installs the system's package unless the program is there already.
need() {
  local program=$1 package=${2:-$1} as_root=()
  command -v "$program" >/dev/null && return
  echo "Installing $package, since $program is missing." >&2
  if command -v apt-get >/dev/null; then
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "$package" >/dev/null
  elif command -v brew >/dev/null; then
    brew install "$package"
  else
    echo "Install $package, and run this again." >&2
    return 1
  fi
}

# Puts Node.js 22 first on the path. The system's may be older.
need_node_22() {
  local prefix
  prefix=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/target/peers/node
  [ -x "$prefix/bin/node" ] || micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge nodejs=22.22.3
  export PATH=$prefix/bin:$PATH
}
