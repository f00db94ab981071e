use std::process::Command;

use tempfile::TempDir;

/// The clock of the programs that are started with [`env`](Self::env), which libfaketime lets a test set.
pub struct FakeClock {
    library: String,
    file: String,
    _folder: TempDir,
}

impl FakeClock {
    pub fn ahead_by(seconds: i64) -> Self {
        let asked = Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
        let library = String::from_utf8(asked.expect("faketime is missing; use tests/run").stdout).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("offset").to_str().unwrap().into();
        let clock = Self { library: library.trim().into(), file, _folder: folder };
        clock.set(seconds);
        clock
    }

    /// To so many seconds ahead of the true time.
    pub fn set(&self, seconds: i64) {
        let draft = format!("{}.draft", self.file);
        std::fs::write(&draft, format!("{seconds:+}\n")).unwrap();
        std::fs::rename(draft, &self.file).unwrap();
    }

    pub fn env(&self) -> [(&str, &str); 4] {
        [
            ("LD_PRELOAD", &self.library),
            ("FAKETIME_TIMESTAMP_FILE", &self.file),
            ("FAKETIME_NO_CACHE", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ]
    }
}
