# What the scripts share. Sourcing it moves to the top of the checkout.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

TARGET=${CARGO_TARGET_DIR:-$PWD/target}
VERSION=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
export TARGET VERSION

fail() {
  echo "firemoot: $*" >&2
  exit 1
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_install() {
  if ! command -v apt-get >/dev/null || { [ "$(id -u)" != 0 ] && ! command -v sudo >/dev/null; }; then
    fail "install these, under your system's names for them, and try again: $*"
  fi
  echo "Installing $*" >&2
  as_root apt-get update -qq >&2
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2
}

# Installs the packages of the commands that are missing.
need() {
  local command missing=()
  for command in "$@"; do
    PATH=$PATH:/usr/sbin command -v "$command" >/dev/null && continue
    case $command in
      cc) missing+=(build-essential) ;;
      chromedriver) missing+=(chromium-driver) ;;
      node) missing+=(nodejs) ;;
      setpriv | prlimit) missing+=(util-linux) ;;
      dpkg-shlibdeps) missing+=(dpkg-dev) ;;
      *) missing+=("$command") ;;
    esac
  done
  [ ${#missing[@]} = 0 ] || apt_install "${missing[@]}"
}

need_toolchain() {
  command -v cargo >/dev/null || fail "install Rust 1.95 or later, from https://rustup.rs"
  need cc pkg-config
  pkg-config --exists openssl || apt_install libssl-dev
  if [ -z "${LIBCLANG_PATH:-}" ] && ! compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null \
    && ! compgen -G '/usr/lib*/libclang.so' >/dev/null; then
    apt_install libclang-dev
  fi
}

major_of() {
  "$1" --version | sed 's/^PostgreSQL \([0-9]*\).*/\1/'
}

# Prints the pg_config of that major version, from the system's packages or else from conda-forge.
postgres_of() {
  local system=/usr/lib/postgresql/$1/bin cache=/var/tmp/firemoot-$UID
  if [ ! -x "$system/postgres" ] && [ ! -x "$cache/$1/bin/postgres" ]; then
    if command -v apt-get >/dev/null && as_root apt-get update -qq >&2 \
      && apt-cache policy "postgresql-$1" | grep -q 'Candidate: [0-9]'; then
      apt_install "postgresql-$1"
    elif command -v micromamba >/dev/null; then
      # Not under the checkout: when tests run as root, the server's own user must reach it.
      mkdir -p "$cache"
      [ -O "$cache" ] || fail "$cache belongs to someone else"
      micromamba create -q -y -p "$cache/$1" -c conda-forge "postgresql=$1" >&2
    else
      fail "install Postgres $1 with its headers (https://www.postgresql.org/download/), or micromamba to fetch it"
    fi
  fi
  if [ -x "$system/postgres" ]; then echo "$system/pg_config"; else echo "$cache/$1/bin/pg_config"; fi
}

newest_system_major() {
  local major
  for major in 18 17 16 15; do
    [ -x "/usr/lib/postgresql/$major/bin/postgres" ] && echo "$major" && return
  done
  return 1
}

# Sets PG_CONFIG and MAJOR, and what pgrx needs to build against them.
choose_postgres() {
  if [ -n "${PG_CONFIG:-}" ]; then
    PG_CONFIG=$(command -v "$PG_CONFIG") || fail "PG_CONFIG is not a program"
  elif [ -n "${PG:-}" ] || PG=$(newest_system_major); then
    PG_CONFIG=$(postgres_of "$PG")
  elif command -v pg_config >/dev/null && [ -x "$(pg_config --bindir 2>/dev/null)/postgres" ]; then
    PG_CONFIG=$(command -v pg_config)
  else
    apt_install postgresql
    PG=$(newest_system_major) || fail "this system's Postgres is older than 15: see https://www.postgresql.org/download/"
    PG_CONFIG=$(postgres_of "$PG")
  fi

  MAJOR=$(major_of "$PG_CONFIG")
  [[ $MAJOR =~ ^1[5-8]$ ]] || fail "$PG_CONFIG is of Postgres $MAJOR, and firemoot needs 15 to 18"
  [ -f "$("$PG_CONFIG" --includedir-server)/postgres.h" ] || apt_install "postgresql-server-dev-$MAJOR"
  export PG_CONFIG MAJOR PGRX_PG_CONFIG_PATH=$PG_CONFIG
}

# Runs cargo for the extension alone, so that its C flags do not rebuild the other crates.
cargo_extension() {
  local include flags=""
  include=$("$PG_CONFIG" --includedir)
  # conda-forge's headers need the libraries beside them, and xlocale.h, which glibc has dropped.
  if [ -d "$include/../conda-meta" ]; then
    mkdir -p "$TARGET/include"
    [ -f "$TARGET/include/xlocale.h" ] || echo '#include <locale.h>' >"$TARGET/include/xlocale.h"
    flags="-I$include -I$TARGET/include"
  fi
  env ${flags:+BINDGEN_EXTRA_CLANG_ARGS="$flags" CFLAGS="$flags"} \
    cargo "$1" --locked -p firemoot-extension --no-default-features --features "pg$MAJOR" "${@:2}"
}

# Leaves the library, the control file and the scripts in $TARGET/release/extension/$MAJOR.
build_extension() {
  local out=$TARGET/release/extension/$MAJOR upgrade
  cargo_extension build --release
  rm -rf "$out"
  mkdir -p "$out/share"
  cp "$TARGET/release/libfiremoot_extension.so" "$out/firemoot.so"
  sed "s/@VERSION@/$VERSION/" extension/firemoot.control >"$out/share/firemoot.control"
  scripts/join-sql native "$VERSION" sql/native/install.sql >"$out/share/firemoot--$VERSION.sql"
  for upgrade in sql/upgrades/*.sql; do
    scripts/join-sql native "$VERSION" "$upgrade" >"$out/share/firemoot--$(basename "$upgrade" .sql)--$VERSION.sql"
  done
}

build_all() {
  need_toolchain
  choose_postgres
  build_extension
  cargo build --locked --release -p firemoot
}

# Copies the built extension into its Postgres, under the root given. The rest is a command to run it through.
install_extension() {
  local built=$TARGET/release/extension/$MAJOR
  "${@:2}" install -D -m 755 -t "$1$("$PG_CONFIG" --pkglibdir)" "$built/firemoot.so"
  "${@:2}" install -D -m 644 -t "$1$("$PG_CONFIG" --sharedir)/extension" "$built"/share/*
}

# Makes a copy of the chosen Postgres under that root. Postgres finds its files relative to its binary.
copy_postgres() {
  local bin folder
  bin=$("$PG_CONFIG" --bindir)
  mkdir -p "$1$bin"
  cp -rL "$bin"/{postgres,initdb,psql,pgbench,vacuumdb,pg_*} "$1$bin"
  # conda shortens a 255-byte path in the binary, after which that search fails. Slashes restore its length.
  if [ -d "$bin/../conda-meta" ]; then
    PREFIX=$(dirname "$bin") perl -0777 -pi -e \
      '$n = 255 - length $ENV{PREFIX}; s{(\Q$ENV{PREFIX}\E)([^\0]*)\0{$n}}{$1 . "/" x $n . $2}ge' "$1$bin/postgres"
  fi
  for folder in "$("$PG_CONFIG" --pkglibdir)" "$("$PG_CONFIG" --sharedir)"; do
    mkdir -p "$1$folder"
    cp -rs "$folder/." "$1$folder"
  done
  find "$1" -type l -name 'firemoot*' -delete
}

# Other extensions that the tests use, where the chosen Postgres comes from the system's packages.
need_neighbours() {
  local scripts
  scripts=$("$PG_CONFIG" --sharedir)/extension
  [[ $scripts = /usr/share/postgresql/* ]] || return 0
  [ -f "$scripts/pg_repack.control" ] || apt_install "postgresql-$MAJOR-repack"
  [ -f "$scripts/postgis-3.control" ] || apt_install "postgresql-$MAJOR-postgis-3"
}

# What docs/frameworks.md is tested with, and ruff. Each is installed again when its list of versions changes.
need_frameworks() {
  local venv=$TARGET/frameworks from=tests/frameworks
  need python3 node npm
  if ! cmp -s $from/requirements.txt "$venv/requirements.txt"; then
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check -r $from/requirements.txt >&2
    cp $from/requirements.txt "$venv"
  fi
  if ! cmp -s $from/package-lock.json $from/node_modules/installed.json; then
    npm ci --prefix $from --ignore-scripts --no-audit --no-fund >&2
    cp $from/package-lock.json $from/node_modules/installed.json
  fi
  FIREMOOT_PYTHON_BIN=$(realpath "$venv/bin")
  export FIREMOOT_PYTHON_BIN
}

# The benchmark's peer, and its linters.
need_peer() {
  need node npm
  [ -d tests/bench/peer/node_modules ] || npm ci --prefix tests/bench/peer --no-audit --no-fund >&2
}
