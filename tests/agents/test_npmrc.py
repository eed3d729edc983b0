from portside.agents import registry_settings


def test_a_comment_after_a_value_is_not_part_of_it(tmp_path, monkeypatch):
    (ca := tmp_path / "company ca.pem").touch()
    lines = [f"cafile = {ca}  # ours", "empty=", "registry=https://r.test/;old", '_auth="a#b="', "c=d\\;e", "; f=g"]
    (npmrc := tmp_path / "npmrc").write_text("\r\n".join(lines), "utf-8-sig")
    monkeypatch.setenv("npm_config_userconfig", str(npmrc))
    expected = {"cafile": str(ca), "empty": "", "registry": "https://r.test/", "_auth": "a#b=", "c": "d;e"}
    assert registry_settings.read_npmrc(npmrc) == expected
    assert ca in registry_settings.read_npm().paths
