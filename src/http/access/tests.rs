use axum::response::IntoResponse;

use super::*;

const ALLOWED_ORIGIN: &str = "https://viewer.example.org";

fn create_policy(token: Option<&str>) -> AccessPolicy {
    let public_url = "https://lab.example.org:443/lamella/".parse().ok();
    AccessPolicy::new(token, token.and(Some("read")), vec![ALLOWED_ORIGIN.to_owned()], public_url)
}

fn get_status(
    policy: &AccessPolicy,
    request_line: &str,
    header_pairs: &[(&'static str, &str)],
) -> u16 {
    let (method, path) = request_line.split_once(' ').unwrap();
    let mut headers = HeaderMap::new();
    for (name, value) in [("host", "localhost:8080")].iter().chain(header_pairs) {
        headers.insert(*name, value.parse().unwrap());
    }
    policy.check_request(&method.parse().unwrap(), path, &headers).into_response().status().as_u16()
}

#[test]
fn without_a_token_only_a_loopback_host_is_accepted() {
    for (host, expected) in [
        ("LOCALHOST", 200),
        ("127.0.0.2:1", 200),
        ("[::1]:8080", 200),
        ("localhost.example.org", 403),
        ("", 403),
    ] {
        assert_eq!(
            get_status(&create_policy(None), "GET /", &[("host", host)]),
            expected,
            "{host}"
        );
    }
}

#[test]
fn only_the_own_origin_and_listed_origins_are_accepted() {
    let cross_site = ("sec-fetch-site", "cross-site");
    for (headers, expected) in [
        (&[("origin", "http://localhost:8080")][..], 200),
        (&[("origin", ALLOWED_ORIGIN), cross_site], 200),
        (&[("origin", "https://lab.example.org")], 200),
        (
            &[("origin", "https://proxy.example.org"), ("x-forwarded-host", "proxy.example.org")],
            200,
        ),
        (&[cross_site, ("referer", "https://viewer.example.org/page")], 200),
        (&[("origin", "http://localhost:8081")], 403),
        (&[("origin", "https://viewer.example.org.other.example")], 403),
        (&[("origin", "null")], 403),
        (&[cross_site, ("sec-fetch-dest", "document")], 403),
    ] {
        assert_eq!(
            get_status(&create_policy(None), "POST /v1/jobs", headers),
            expected,
            "{headers:?}"
        );
    }
    assert_eq!(
        get_status(
            &create_policy(None),
            "GET /v1/jobs",
            &[cross_site, ("sec-fetch-dest", "document")]
        ),
        200
    );
}

#[test]
fn token_is_accepted_as_a_bearer_and_its_hash_as_a_cookie() {
    let policy = create_policy(Some("secret"));
    let cookie = format!("theme=dark; {SESSION_COOKIE}={}", hash_token("secret"));
    for (header, expected) in [
        (("authorization", "bearer secret"), 200),
        (("cookie", &*cookie), 200),
        (("authorization", "Bearer secre"), 401),
        (("authorization", "Basic secret"), 401),
        (("cookie", "lamella_session=secret"), 401),
    ] {
        assert_eq!(get_status(&policy, "DELETE /v1/jobs/1", &[header]), expected, "{header:?}");
    }
    assert_eq!(
        ["GET /healthz", "GET /metrics"].map(|line| get_status(&policy, line, &[])),
        [200, 401]
    );
}

#[test]
fn read_token_changes_nothing() {
    for (request_line, expected) in [
        ("GET /v1/jobs", 200),
        ("POST /v1/session", 200),
        ("POST /v1/jobs/1/counts", 200),
        ("POST /v1/jobs", 403),
        ("POST /v1/jobs/1/cancel", 403),
        ("POST /v1/classifiers/counts", 403),
        ("DELETE /v1/jobs/1/counts", 403),
    ] {
        let status = get_status(
            &create_policy(Some("secret")),
            request_line,
            &[("authorization", "Bearer read")],
        );
        assert_eq!(status, expected, "{request_line}");
    }
}
