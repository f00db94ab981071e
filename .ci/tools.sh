# Sourced from the repository's root, by the scripts that need linters.

export PATH="$PATH:$PWD/target/ci/conda/bin"

# need_conda PROGRAM...: installs all of the tools unless these are there already.
need_conda() {
  local program
  for program in "$@"; do
    command -v "$program" >/dev/null || micromamba create --yes --quiet --prefix "$PWD/target/ci/conda" \
      --channel conda-forge actionlint=1.7.12 buf=1.66.0 cargo-deny=0.19.0 shellcheck=0.11.0
  done
}
