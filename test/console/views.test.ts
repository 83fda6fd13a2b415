// Every view in a real Chromium. They are one file to the runner, so that they share a browser and load pgfan once.
import './views/query.js';
import './views/fleet-and-work.js';
import './views/notices.js';
