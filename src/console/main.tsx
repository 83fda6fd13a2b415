import './ui/tokens.css';
import './ui/base.css';
import './ui/components.css';
import { createRoot } from 'react-dom/client';
import { App } from './shell/app.js';

createRoot(document.getElementById('root')!).render(<App />);
