use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;

use tempfile::TempDir;
use tokio::process::Command;

use crate::{Process, Run};

/// A real file system that is soon full. It is mounted in a namespace of its own, which needs no privilege.
pub struct SmallDisk {
    pub path: PathBuf,
    _holder: Process,
    _folder: TempDir,
}

impl SmallDisk {
    pub async fn of(mebibytes: u32) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let script =
            format!("mount -t tmpfs -o size={mebibytes}m,mode=700 disk \"$0\" && echo mounted && exec sleep 600");
        let mut holder = Command::new("unshare");
        let mut holder = holder.args(["-Urm", "sh", "-c", &script]).arg(folder.path()).stdin(Stdio::null()).start();
        holder.says("mounted").await;
        let path = format!("/proc/{}/root{}", holder.id(), folder.path().display()).into();
        Self { path, _holder: holder, _folder: folder }
    }

    /// As another program might.
    pub fn fill(&self) {
        let mut file = std::fs::File::options().create(true).append(true).open(self.path.join("filler")).unwrap();
        let error = std::iter::repeat_with(|| file.write_all(&[1; 4096])).take(1 << 20).find_map(Result::err).unwrap();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    pub fn make_room(&self) {
        std::fs::remove_file(self.path.join("filler")).unwrap();
    }
}
