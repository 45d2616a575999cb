//! Client libraries. The adapters only convert types: every layer is written once, over the traits in `crate::http`.

#[cfg(feature = "async-openai")]
mod async_openai;
#[cfg(feature = "aws")]
mod aws;
#[cfg(feature = "reqwest-middleware")]
mod middleware;
#[cfg(any(feature = "async-openai", feature = "aws"))]
mod patience;
#[cfg(feature = "reqwest-middleware")]
mod read_ahead;
#[cfg(feature = "reqwest")]
mod reqwest;
#[cfg(feature = "rmcp")]
mod rmcp;

#[cfg(feature = "reqwest")]
pub use self::reqwest::redirect_policy;
#[cfg(feature = "async-openai")]
pub use async_openai::{AsyncOpenAi, AsyncOpenAiLayer};
#[cfg(feature = "aws")]
pub use aws::AwsHttpClient;
#[cfg(feature = "reqwest-middleware")]
pub use middleware::GenAiMiddleware;
