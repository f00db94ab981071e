//! The real broker, NATS and gateway, against a fake of each platform.

mod applications;
mod cards;
mod delivery;
pub mod fake;
mod fleet;
mod protocols;
mod routing;
mod setup;
mod stage;
mod teams;
mod votes;

/// Runs each of these `async fn(Kind)` as a test on every platform.
macro_rules! on_every_platform {
    ($($story:ident),* $(,)?) => {$(
        mod $story {
            use $crate::gateway::fake::Kind;

            #[tokio::test]
            async fn slack() {
                super::$story(Kind::Slack).await;
            }

            #[tokio::test]
            async fn telegram() {
                super::$story(Kind::Telegram).await;
            }

            #[tokio::test]
            async fn feishu() {
                super::$story(Kind::Feishu).await;
            }

            #[tokio::test]
            async fn discord() {
                super::$story(Kind::Discord).await;
            }
        }
    )*};
}
use on_every_platform;
