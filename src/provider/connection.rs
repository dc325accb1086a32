//! The life of one client connection.

use std::time::Duration;

use rmcp::service::{ServerInitializeError, serve_server_with_ct};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use super::Provider;
use super::frames::{Frames, InFlight};

/// How long calls in flight may go on once input has ended. Then they are stopped, and answer.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("the MCP handshake failed: {0}")]
pub(crate) struct HandshakeError(Box<ServerInitializeError>);

impl Provider {
    /// Serves until input ends or `stop` fires, and then finishes the replies in flight.
    pub(crate) async fn serve(
        &self,
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
        stop: &CancellationToken,
    ) -> Result<(), HandshakeError> {
        let (in_flight, closing) = (InFlight::default(), stop.child_token());
        let mut unanswered = in_flight.subscribe();
        let frames = Frames::new(input, output, in_flight, closing.clone());
        let abandon = CancellationToken::new();
        let serving = async {
            match serve_server_with_ct(self.clone(), frames, abandon.clone()).await {
                Ok(service) => drop(service.waiting().await),
                Err(ServerInitializeError::Cancelled) => {}
                Err(error) => return Err(HandshakeError(Box::new(error))),
            }
            Ok(())
        };
        let winding_down = async {
            closing.cancelled().await;
            drop(tokio::time::timeout(GRACE, unanswered.wait_for(|it| it.is_empty())).await);
            abandon.cancel();
            std::future::pending().await
        };
        tokio::select! {
            result = serving => result,
            result = winding_down => result,
        }
    }
}
