/** Swagger UI, with all but a form's first fields folded away, so that Execute and its reply stay near the file. */
const folded = (RequestBody, { React }) => (properties) => {
  const [open, setOpen] = React.useState(false);
  const toggle = React.createElement("button", { className: "btn", onClick: () => setOpen(!open) }, open ? "Fewer fields" : "More fields");
  return React.createElement("div", { className: `form-fields ${open ? "" : "folded"}` }, React.createElement(RequestBody, properties), toggle);
};

/** The reply then starts with links, and not with megabytes of base64. */
const withoutImages = (_, value) => (value?.name === "inline" ? { ...value, schema: { type: "string", enum: ["false", "true"] }, example: "false" } : value);

/** Empty fields count as absent, and would only clutter the curl line. */
const withoutEmptyFields = { oas3: { wrapSelectors: { requestBodyInclusionSetting: (_, { Im }) => () => Im.Map() } } };

SwaggerUIBundle({
  spec: JSON.parse(await (await fetch("openapi.json")).text(), withoutImages),
  dom_id: "#swagger-ui",
  plugins: [{ wrapComponents: { RequestBody: folded }, statePlugins: withoutEmptyFields }],
  deepLinking: true,
  tryItOutEnabled: true,
  displayRequestDuration: true,
  syntaxHighlight: false, // It would freeze the page on a reply with inline images.
  validatorUrl: null,
});
