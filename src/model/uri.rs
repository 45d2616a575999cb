/// One URI without its query, fragment, user information and `data:` payload. A peer may not have escaped them.
pub(crate) fn without_uri_secrets(uri: &str) -> String {
    let (public, tail) = uri.split_at(uri.find(['?', '#']).unwrap_or(uri.len()));
    let Some((scheme, rest)) = public.split_once(':') else { return public.to_owned() };
    let is_data = scheme.trim().eq_ignore_ascii_case("data");
    let rest = if is_data { rest.split(',').next().unwrap_or_default() } else { rest };
    let (slashes, rest) = rest.split_at(if rest.starts_with("//") { 2 } else { 0 });
    let authority = rest.split('/').next().unwrap_or_default();
    // What follows a colon and is no port starts a password, which may go on past a `/`, `?` or `#`.
    let has_password =
        |part: &str| part.rsplit_once(':').is_some_and(|(_, it)| it.parse::<u16>().is_err() && !it.ends_with(']'));
    // After user information and a dotted host, a later `@` is the path's, as in `logo@2x.png`. What has a password
    // after it is no host, but the end of a user's name, as in `me@example.com:password`.
    let has_host = authority.rsplit_once('@').is_some_and(|(_, host)| host.contains('.') && !has_password(host));
    let rest = match if has_host { authority } else { rest }.rfind('@') {
        _ if !has_host && has_password(authority) && tail.contains('@') => "",
        Some(at) if has_password(authority) || authority.contains('@') => &rest[at + 1..],
        _ => rest,
    };
    [scheme, ":", slashes, rest].concat()
}
