//! Reading the jobs file again when it changes.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::sleep;

use crate::jobs::{Job, Jobs, JobsError};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A change counts only if the file is the same after this long, since it may be half written.
const DEBOUNCE: Duration = Duration::from_millis(200);

/// A valid jobs file, as it was read at `time`.
pub(crate) struct JobsFile {
    pub text: String,
    pub jobs: Vec<Arc<Job>>,
    pub time: SystemTime,
}

impl JobsFile {
    pub fn parse(text: String, path: &Path) -> Result<Self, JobsError> {
        let jobs = Jobs::parse(&text, path)?.0.into_iter().map(Arc::new).collect();
        Ok(Self { text, jobs, time: SystemTime::now() })
    }
}

/// Waits for the file to change into another valid one.
pub(crate) async fn next_change(path: &Path, current: &str) -> JobsFile {
    let read = || Jobs::read(path).map_err(|error| error.to_string());
    let mut seen = Ok(current.to_owned());
    loop {
        sleep(POLL_INTERVAL).await;
        let text = read();
        if text == seen {
            continue;
        }
        sleep(DEBOUNCE).await;
        if text != read() {
            continue;
        }
        seen = text.clone();
        match text.and_then(|text| JobsFile::parse(text, path).map_err(|error| error.to_string())) {
            Ok(file) => return file,
            Err(error) => tracing::error!("keeping the last good jobs: {}", error.escape_debug()),
        }
    }
}
