/** The console's own root, ending in `/console/`. The service sets the page's base to it. */
export const CONSOLE_URL = new URL(document.baseURI);

/** The service's root with any path prefix, and no closing slash. */
export const SERVICE_URL = new URL('..', CONSOLE_URL).href.replace(/\/$/, '');
