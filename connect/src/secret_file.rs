use std::path::{Path, PathBuf};
use std::{fs, io};

use secrecy::SecretString;

#[derive(Debug, thiserror::Error)]
#[error("cannot read {path}: {cause}")]
pub struct SecretFileError {
    pub path: PathBuf,
    pub cause: io::Error,
}

/// Reads a token or password, without the byte order mark and line end that an editor adds.
pub fn read_secret(path: &Path) -> Result<SecretString, SecretFileError> {
    let text = fs::read_to_string(path).map_err(|cause| SecretFileError { path: path.to_owned(), cause })?;
    Ok(text.trim_start_matches('\u{feff}').trim().into())
}
