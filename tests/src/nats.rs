use std::path::PathBuf;

use countersign_client::NatsSettings;
use tempfile::TempDir;
use tokio::process::Command;

use crate::{Port, Process, Run};

/// A real `nats-server` with JetStream.
pub struct Nats {
    pub process: Process,
    pub port: Port,
    folder: TempDir,
}

impl Nats {
    pub async fn start() -> Self {
        Self::configured("").await
    }

    /// `config` is added to the server's configuration file.
    pub async fn configured(config: &str) -> Self {
        Self::launch("", config).await
    }

    /// `size` is its `max_file_store`.
    pub async fn holding(size: &str) -> Self {
        Self::launch(&format!("max_file_store: {size}"), "").await
    }

    async fn launch(limits: &str, config: &str) -> Self {
        let (port, folder) = (Port::reserve(), tempfile::tempdir().unwrap());
        let config = format!(
            "listen: {port}\njetstream {{\nstore_dir: {:?}\n{limits}\n}}\n{config}",
            folder.path().join("store")
        );
        std::fs::write(folder.path().join("nats.conf"), config).unwrap();
        Self { process: launch(&folder).await, port, folder }
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.port)
    }

    pub fn settings(&self) -> NatsSettings {
        NatsSettings { url: self.url(), ..Default::default() }
    }

    pub fn store(&self) -> PathBuf {
        self.folder.path().join("store")
    }

    pub async fn kill(&mut self) {
        self.process.kill().await;
    }

    /// On the same port and store.
    pub async fn revive(&mut self) {
        self.process = launch(&self.folder).await;
    }
}

async fn launch(folder: &TempDir) -> Process {
    let mut process = Command::new("nats-server").arg("-c").arg(folder.path().join("nats.conf")).start();
    process.says("Server is ready").await;
    process
}
