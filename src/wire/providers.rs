//! `gen_ai.provider.name` by host.

const OLLAMA_PORT: u16 = 11434;

pub(super) fn of(host: &str, port: Option<u16>) -> Option<&'static str> {
    let host = host.strip_suffix('.').unwrap_or(host).as_bytes();
    // Only capitals lack this bit among the characters of a host's name, but for `_` and brackets.
    let is_lower_case = host.iter().fold(0x20, |all, byte| all & byte) != 0;
    let by_host = if is_lower_case { by_host(host) } else { by_host(&host.to_ascii_lowercase()) };
    by_host.or((port == Some(OLLAMA_PORT)).then_some("ollama"))
}

fn by_host(host: &[u8]) -> Option<&'static str> {
    let mut dots = (0..host.len()).rev().filter(|&at| host[at] == b'.');
    // The last two labels, and what comes before them, with its dot.
    let (service, domain) = host.split_at(dots.nth(1).map_or(0, |dot| dot + 1));
    let has_label = |start: &[u8]| service.split(|&byte| byte == b'.').any(|label| label.starts_with(start));
    Some(match domain {
        b"openai.com" | b"chatgpt.com" => "openai",
        b"anthropic.com" => "anthropic",
        b"googleapis.com" if service == b"claude." => "anthropic",
        b"api.aws" if has_label(b"aws-external-anthropic") => "anthropic",
        b"googleapis.com" if service == b"generativelanguage." => "gcp.gemini",
        b"googleapis.com" if service.ends_with(b"aiplatform.") || has_label(b"aiplatform") => "gcp.vertex_ai",
        b"googleapis.com" => "gcp.gen_ai",
        b"vertexai.goog" => "gcp.vertex_ai",
        b"amazonaws.com" | b"api.aws" if has_label(b"bedrock") => "aws.bedrock",
        b"azure.com" | b"azure.us" | b"azure.cn" => match service {
            _ if service.ends_with(b".openai.") || service.ends_with(b".cognitiveservices.") => "azure.ai.openai",
            _ if service.ends_with(b".ai.") || service.ends_with(b".inference.ml.") => "azure.ai.inference",
            _ => return None,
        },
        b"microsoft.com" if service.ends_with(b".api.cognitive.") => "azure.ai.openai",
        b"github.ai" => "azure.ai.inference",
        b"ibm.com" if service.ends_with(b".ml.cloud.") => "ibm.watsonx.ai",
        b"cohere.com" | b"cohere.ai" => "cohere",
        b"deepseek.com" => "deepseek",
        b"groq.com" => "groq",
        b"mistral.ai" => "mistral",
        b"moonshot.ai" | b"moonshot.cn" | b"kimi.com" => "moonshot_ai",
        b"ollama.com" => "ollama",
        b"perplexity.ai" => "perplexity",
        b"x.ai" => "x_ai",
        // The conventions have no name for the rest.
        b"ai21.com" => "ai21",
        b"aliyuncs.com" if has_label(b"dashscope") => "dashscope",
        b"baseten.co" => "baseten",
        b"cerebras.ai" => "cerebras",
        b"cloudflare.com" if service == b"api." => "cloudflare",
        b"crusoecloud.com" => "crusoe",
        b"databricks.com" | b"azuredatabricks.net" => "databricks",
        b"deepgram.com" => "deepgram",
        b"deepinfra.com" => "deepinfra",
        b"doubleword.ai" => "doubleword",
        b"elevenlabs.io" => "elevenlabs",
        b"fireworks.ai" => "fireworks",
        b"githubcopilot.com" => "github_copilot",
        b"heroku.com" => "heroku",
        b"huggingface.co" | b"huggingface.cloud" => "huggingface",
        b"jina.ai" => "jina",
        b"minimax.io" | b"minimaxi.com" => "minimax",
        b"nebius.com" | b"nebius.ai" => "nebius",
        b"novita.ai" => "novita",
        b"nvidia.com" => "nvidia",
        b"openrouter.ai" => "openrouter",
        b"sambanova.ai" => "sambanova",
        b"snowflakecomputing.com" => "snowflake",
        b"together.ai" | b"together.xyz" => "together",
        b"venice.ai" => "venice",
        b"vercel.sh" if service == b"ai-gateway." => "vercel",
        b"voyageai.com" => "voyageai",
        b"writer.com" => "writer",
        b"z.ai" | b"bigmodel.cn" => "zai",
        _ => return None,
    })
}
