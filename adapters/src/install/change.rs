use std::fmt::Display;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::InstallError;

/// One file, before and after. `None` is no file. The texts have no byte-order mark, and `\n` for line breaks.
pub struct Change {
    pub path: PathBuf,
    pub(super) before: Option<String>,
    pub(super) after: Option<String>,
    pub(super) is_program: bool,
    has_crlf: bool,
}

impl Change {
    /// Reads the file, and changes nothing yet.
    pub fn of(path: PathBuf) -> Result<Self, InstallError> {
        let saved = match fs::read_to_string(&path) {
            Ok(text) => Some(text),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(InstallError::Read(path, error)),
        };
        let has_crlf = saved.as_ref().is_some_and(|text| text.contains("\r\n"));
        let before = saved.map(|text| text.trim_start_matches('\u{feff}').replace("\r\n", "\n"));
        Ok(Self { path, after: before.clone(), before, is_program: false, has_crlf })
    }

    pub fn text(&self) -> &str {
        self.before.as_deref().unwrap_or_default()
    }

    pub fn to(self, after: Option<String>) -> Self {
        Self { after, ..self }
    }

    pub(super) fn unusable(&self, why: impl Display) -> InstallError {
        InstallError::Unusable(self.path.clone(), why.to_string())
    }

    pub fn changes_anything(&self) -> bool {
        self.before != self.after
    }

    pub fn verb(&self) -> &'static str {
        match (&self.before, &self.after) {
            (None, _) => "create",
            (_, None) => "delete",
            _ => "update",
        }
    }

    /// Without the lines around it, which may hold the user's keys.
    pub fn diff(&self) -> String {
        let diff = similar::TextDiff::from_lines(self.text(), self.after.as_deref().unwrap_or_default());
        diff.unified_diff().context_radius(0).missing_newline_hint(false).to_string()
    }

    pub fn apply(&self) -> Result<(), InstallError> {
        let applied = match &self.after {
            Some(text) if self.has_crlf => self.write(&text.replace('\n', "\r\n")),
            Some(text) => self.write(text),
            None => fs::remove_file(&self.path),
        };
        applied.map_err(|error| InstallError::Write(self.path.clone(), error))
    }

    /// Atomically, since the host may be running. A link stays a link, and a file keeps its mode.
    fn write(&self, text: &str) -> io::Result<()> {
        let path = fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let usual = Permissions::from_mode(if self.is_program { 0o755 } else { 0o600 });
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().set_permissions(fs::metadata(&path).map_or(usual, |file| file.permissions()))?;
        draft.as_file().sync_all()?;
        draft.persist(&path).map(drop).map_err(|error| error.error)
    }
}
