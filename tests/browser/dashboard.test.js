import './scenarios/access.js';
import './scenarios/facts.js';
import './scenarios/races.js';
import './scenarios/suggest.js';
import './scenarios/work.js';
import { playAll } from './support/browser.js';

playAll();
