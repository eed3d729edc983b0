// The search services among Portside's presets that OpenClaw does not ship with, in its order of preference.
const post = (url, headers, body) => ({
  url,
  init: { method: "POST", headers: { "Content-Type": "application/json", ...headers }, body: JSON.stringify(body) },
});
const bearer = (key) => ({ Authorization: `Bearer ${key}` });
const listed = (results, field) =>
  (results ?? []).map((each) => ({ title: each.title ?? each.url, url: each.url, snippet: [each[field]].flat().join("\n") }));

export const SERVICES = [
  {
    name: "Brave",
    variable: "BRAVE_API_KEY",
    request: (key, q, count) => ({
      url: `https://api.search.brave.com/res/v1/web/search?${new URLSearchParams({ q, count })}`,
      init: { headers: { Accept: "application/json", "X-Subscription-Token": key } },
    }),
    results: ({ web }) => listed(web?.results, "description"),
  },
  {
    name: "Perplexity",
    variable: "PERPLEXITY_API_KEY",
    request: (key, query, count) => post("https://api.perplexity.ai/search", bearer(key), { query, max_results: count }),
    results: ({ results }) => listed(results, "snippet"),
  },
  {
    name: "Firecrawl",
    variable: "FIRECRAWL_API_KEY",
    request: (key, query, limit) => post("https://api.firecrawl.dev/v2/search", bearer(key), { query, limit }),
    results: ({ data }) => listed(data?.web, "description"),
  },
  {
    name: "Exa",
    variable: "EXA_API_KEY",
    request: (key, query, numResults) =>
      post("https://api.exa.ai/search", { "x-api-key": key }, { query, numResults, contents: { highlights: true } }),
    results: ({ results }) => listed(results, "highlights"),
  },
  {
    name: "Tavily",
    variable: "TAVILY_API_KEY",
    request: (key, query, count) => post("https://api.tavily.com/search", bearer(key), { query, max_results: count }),
    results: ({ results }) => listed(results, "content"),
  },
  {
    name: "Parallel",
    variable: "PARALLEL_API_KEY",
    request: (key, query, count) =>
      post(
        "https://api.parallel.ai/v1/search",
        { "x-api-key": key },
        { objective: query, search_queries: [query], advanced_settings: { max_results: count } },
      ),
    results: ({ results }) => listed(results, "excerpts"),
  },
  // The model's own key serves this one, through Perplexity's search model.
  {
    name: "OpenRouter",
    variable: "OPENROUTER_API_KEY",
    request: (key, content) =>
      post("https://openrouter.ai/api/v1/chat/completions", bearer(key), {
        model: "perplexity/sonar-pro",
        messages: [{ role: "user", content }],
      }),
    results: ({ choices: [{ message }] }) => [
      { title: "Answer", url: "https://www.perplexity.ai/", snippet: message.content },
      ...listed(message.annotations?.flatMap((each) => each.url_citation ?? []), "content"),
    ],
  },
];
