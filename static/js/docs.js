// The API reference.

const swagger = /** @type {(options: object) => void} */ (Reflect.get(window, "SwaggerUIBundle"));

// Without `validatorUrl: null`, the page would send the OpenAPI URL to an external validator.
swagger({ url: "openapi.json", dom_id: "#reference", validatorUrl: null });
